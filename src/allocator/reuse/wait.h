/* The wait inside a free: until no work that was queued before it can still touch the block. */
#pragma once

#include "allocator/device/context.h"

struct wait {
    struct context *context;
    bool captures_forbidden;
};

/* These two need the device's lock, which a free holds then anyway. */
struct wait wait_begin(struct context *owner);
void wait_end(struct wait *wait);

/* Returns what the driver's own free would, and treats captures as that would. Hold no lock. */
CUresult wait_as_free_does(struct wait *wait, const struct heap *heap);
