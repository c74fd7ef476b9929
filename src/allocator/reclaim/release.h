/*
 * Giving segments back to the driver. That stalls every thread's launches until the context is
 * idle, so it happens only inside the program's own waiting free, while the context is idle (see
 * idle.h), or instead of a failure. These need the device's lock, and drop it around the driver.
 */
#pragma once

#include "allocator/device/context.h"

/* Returns the bytes of the segments that `evict` chose. */
size_t release_chosen(struct context *context, struct pool *pool,
                      struct segment *(*evict)(struct pool *pool));

/* A segment that never reached the pool. */
void release_unrecorded(struct context *context, const struct pool *pool, CUdeviceptr address);

/* After a waiting free into this pool. */
void release_surplus(struct context *context, struct pool *pool);

/* Frees the pending blocks that the device has done with. */
void release_collect_frees(struct context *context);

/* Waits until the blocks that are pending now are free. */
void release_finish_frees(struct device *device);

/* All that one of the device's ledgers caches. Waits for other threads' releases too. */
size_t release_cache(struct device *device, const struct usage *usage);
