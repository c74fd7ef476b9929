#include "allocator/reclaim/release.h"

#include <utlist.h>

#include "allocator/device/events.h"
#include "allocator/reuse/async_free.h"
#include "allocator/reuse/deferred.h"
#include "driver/driver.h"
#include "pool/cache.h"

static void free_in_driver(struct range segment)
{
    if (context_pool_is_pinned(segment.context, segment.pool))
        DRIVER(cuMemFreeHost, (void *)segment.address);
    else
        DRIVER(cuMemFree_v2, segment.address);
}

static void free_and_log(struct range segment)
{
    struct release_note note;
    events_release_begin(&note, segment, 0);
    free_in_driver(segment);
    events_release_end(&note, true);
}

/* In relaxed mode only a faulted or departing context refuses, and its memory goes with it. */
static size_t give_back(struct context *context, const struct pool *pool,
                        const struct segment *segments, void (*release)(struct range segment))
{
    size_t bytes = 0;
    bool pushed;
    struct inflight inflight;
    device_unlock_inflight(context->device, &inflight);
    driver_enter_context(context->handle, &pushed);
    CUstreamCaptureMode mode = driver_relax_capture_mode();
    const struct segment *segment;
    LL_FOREACH (segments, segment) {
        release((struct range){context, pool, segment->address, segment->size});
        bytes += segment->size;
    }
    driver_restore_capture_mode(mode);
    driver_leave_context(pushed);
    device_lock_inflight(context->device, &inflight);
    return bytes;
}

size_t release_chosen(struct context *context, struct pool *pool,
                      struct segment *(*evict)(struct pool *pool))
{
    if (!context_hold(context))
        return 0;
    size_t bytes = 0;
    struct segment *segments = evict(pool);
    if (segments) {
        bytes = give_back(context, pool, segments, free_and_log);
        pool_released(pool->usage, segments);
    }
    context_drop(context);
    return bytes;
}

void release_unrecorded(struct context *context, const struct pool *pool, CUdeviceptr address)
{
    give_back(context, pool, &(struct segment){.address = address}, free_in_driver);
}

static void release_own_surplus(struct context *context, struct pool *pool)
{
    if (cache_surplus(pool))
        release_chosen(context, pool, cache_evict_surplus);
}

void release_surplus(struct context *context, struct pool *pool)
{
    /* Pinned pools share one cap, and the one just used has the best claim to it. */
    if (context_pool_is_pinned(context, pool)) {
        device_share_pinned_cap(context->device);
        FOR_EACH_POOL (other, context)
            if (other != pool && other->usage == pool->usage)
                release_own_surplus(context, other);
    }
    release_own_surplus(context, pool);
}

void release_collect_frees(struct context *context)
{
    async_free_collect(context);
    deferred_settle(context, SETTLE_IF_DONE);
}

void release_finish_frees(struct device *device)
{
    struct context *context;
    device_await_inflight(device);
    async_free_finish_all(device);
    LL_FOREACH (device->contexts, context)
        deferred_settle(context, SETTLE_BY_WAITING);
}

size_t release_cache(struct device *device, const struct usage *usage)
{
    size_t bytes = 0;
    struct context *context;
    LL_FOREACH (device->contexts, context)
        FOR_EACH_POOL (pool, context)
            if (pool->usage == usage)
                bytes += release_chosen(context, pool, pool_evict_all);
    device_await_inflight(device);
    return bytes;
}
