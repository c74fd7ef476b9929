/*
 * Giving segments back to the driver. That stalls every thread's launches until the context is
 * idle, so it happens only inside the program's own waiting free, while the context is idle (see
 * idle.h), or instead of a failure. These need the device's lock.
 */
#pragma once

#include "allocator/reuse/async_free.h"
#include "allocator/reuse/deferred.h"
#include "pool/cache.h"

struct release_choice {
    enum {
        RELEASE_ALL,
        RELEASE_SURPLUS,
        RELEASE_ONE_SURPLUS
    } which;
    size_t largest; /* for that one */
};

/* Returns the bytes released. */
size_t release_chosen_relock(struct heap *heap, struct release_choice choice);

/* A segment that never reached the pool. */
void release_unrecorded_relock(const struct heap *heap, CUdeviceptr address);

/* After a waiting free into the heap: false where nothing is pending and no segment is surplus. */
static inline bool release_is_due(const struct heap *heap)
{
    const struct context *context = heap->context;
    /* Pinned heaps share their cap with other devices, so it has to be worked out first. */
    return context->async_frees || deferred_count(context) > 0 || !heap_is_on_card(heap) ||
           cache_surplus(&heap->pool) ||
           (UNLIKELY(heap->pool.range) && usage_over_cache_cap(heap->pool.usage));
}

void release_after_free_relock(struct heap *heap);

/* Frees the pending blocks that the device has done with. */
void release_collect_frees_relock(struct context *context);

/* Waits until the blocks that are pending now are free. */
void release_finish_frees_relock(struct device *device);

/* The device's whole cache of one kind of memory. Waits for other threads' releases too. */
size_t release_cache_relock(struct device *device, const struct usage *usage);

/* The part of that which needs no idle device: handles, and what a stream-ordered pool retains. */
size_t release_at_once_relock(struct device *device, const struct usage *usage);

/* Sets how much the caches may take of the host's memory, unless that has just been done. */
void release_measure_host_relock(struct device *device);

/*
 * Takes back what stream-ordered pools and graphs keep, but no more than it takes for `size` more
 * bytes to fit the limit. False where they gave nothing. Hold no lock.
 */
bool release_drivers_pools(struct device *device, size_t size);
