/* Keeps GPUPOOL_HEADROOM of the card free of cache, for allocations that no hook sees. */
#pragma once

#include "allocator/device/context.h"

/* Needs the device's lock. Asks how full the card is, which lowers or raises the cache's cap. */
void headroom_measure_relock(struct context *context);
