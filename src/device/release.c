#include "device/release.h"

#include <utlist.h>

#include "device/async_free.h"
#include "driver/driver.h"

/* In relaxed mode only a faulted or departing context refuses, and its memory goes with it. */
static size_t give_back(CUcontext handle, const struct segment *segments)
{
    size_t bytes = 0;
    bool pushed;
    driver_enter_context(handle, &pushed);
    CUstreamCaptureMode mode = driver_relax_capture_mode();
    const struct segment *segment;
    LL_FOREACH (segments, segment) {
        DRIVER(cuMemFree_v2, segment->address);
        bytes += segment->size;
    }
    driver_restore_capture_mode(mode);
    driver_leave_context(pushed);
    return bytes;
}

static size_t release(struct context *context, struct segment *(*evict)(struct pool *pool))
{
    if (!context_hold(context))
        return 0;
    size_t bytes = 0;
    struct segment *segments = evict(&context->pool);
    if (segments) {
        struct errand errand;
        device_start_errand(context->device, &errand);
        bytes = give_back(context->handle, segments);
        device_finish_errand(context->device, &errand);
        pool_released(&context->device->ledger, segments);
    }
    context_drop(context);
    return bytes;
}

void release_over_cap(struct context *context)
{
    if (context->pool.cache && ledger_over_cache_cap(&context->device->ledger))
        release(context, pool_evict_over_cap);
}

void release_finish_frees(struct device *device)
{
    device_await_errands(device);
    async_free_finish_all(device);
}

size_t release_cache(struct device *device)
{
    size_t bytes = 0;
    struct context *context;
    LL_FOREACH (device->contexts, context)
        bytes += release(context, pool_evict_all);
    device_await_errands(device);
    return bytes;
}
