/* The wait inside a free: until no work that was queued before it can still touch the block. */
#pragma once

#include "device/context.h"

/* Returns what the driver's own free would, and treats captures as that would. Hold no lock. */
CUresult wait_as_free_does(struct context *owner, const struct pool *pool);
