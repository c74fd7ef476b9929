#include "allocator/reclaim/retained.h"

#include "allocator/device/capture.h"
#include "allocator/unpooled/stream_pools.h"

static bool is_in_the_way(const struct usage *usage, size_t size)
{
    return usage_retained(usage) > 0 && !usage_within_limit(usage, size_max(size, 1));
}

static void measure(struct device *device, bool trim)
{
    device_unlock(device);
    stream_pools_measure(device, trim);
    device_lock(device);
}

static void synchronize(struct context *context)
{
    bool pushed;
    if (!context_hold_relock(context))
        return;
    if (capture_forbid(context)) {
        device_unlock(context->device);
        if (driver_enter_context(context->handle, &pushed) == CUDA_SUCCESS)
            DRIVER(cuCtxSynchronize);
        driver_leave_context(pushed);
        device_lock(context->device);
        capture_allow(context);
    }
    context_drop(context);
}

void retained_release_relock(struct device *device, size_t size)
{
    const struct usage *usage = &device->usage;
    /* The program's own waits trim them out of our sight. */
    if (is_in_the_way(usage, size))
        measure(device, false);
    if (is_in_the_way(usage, size))
        measure(device, true);
    if (!is_in_the_way(usage, size))
        return;
    /* The driver lets go of a freed block only once the host has waited for it. */
    for (struct context *context = device->contexts; context; context = context->next)
        synchronize(context);
    measure(device, true);
}
