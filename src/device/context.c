#include "device/context.h"

#include <stdlib.h>
#include <utlist.h>

#include "driver/driver.h"

/* `current_id` differs from `owner_id` under a green context. */
static _Thread_local struct {
    unsigned long long current_id;
    unsigned long long owner_id;
    struct context *owner;
} recent __attribute__((tls_model("initial-exec")));

static struct context *find(struct device *device, unsigned long long id)
{
    struct context *context;
    LL_SEARCH_SCALAR(device->contexts, context, id, id);
    return context;
}

static struct context *unused_record(struct device *device)
{
    struct context *context;
    LL_FOREACH (device->contexts, context)
        if (context->id == 0 && !context->closing)
            return context;

    context = calloc(1, sizeof *context);
    if (!context || !pool_init(&context->pool, &device->ledger)) {
        free(context);
        return NULL;
    }
    context->device = device;
    LL_APPEND(device->contexts, context);
    return context;
}

static struct context *find_or_add(struct device *device, CUcontext handle, unsigned long long id)
{
    device_lock(device);
    struct context *context = find(device, id);
    if (!context && (context = unused_record(device))) {
        context->handle = handle;
        context->id = id;
    }
    device_unlock(device);
    return context;
}

/*
 * Memory allocated under a green context belongs to the primary one and outlives the green one.
 * The green context retains the primary, so our brief retain creates and destroys nothing.
 */
static CUresult get_owning_handle(CUdevice ordinal, CUcontext *handle)
{
    CUgreenCtx green = NULL;
    if (DRIVER(cuStreamGetGreenCtx, NULL, &green) != CUDA_SUCCESS || !green)
        return DRIVER(cuCtxGetCurrent, handle);
    CUresult result = DRIVER(cuDevicePrimaryCtxRetain, handle, ordinal);
    return result == CUDA_SUCCESS ? DRIVER(cuDevicePrimaryCtxRelease_v2, ordinal) : result;
}

static struct context *look_up_current(unsigned long long current_id)
{
    CUdevice ordinal = 0;
    CUcontext handle = NULL;
    unsigned long long id = 0;
    if (DRIVER(cuCtxGetDevice, &ordinal) != CUDA_SUCCESS ||
        get_owning_handle(ordinal, &handle) != CUDA_SUCCESS ||
        DRIVER(cuCtxGetId, handle, &id) != CUDA_SUCCESS || id == 0)
        return NULL;

    struct device *device = device_open(ordinal);
    struct context *context = device ? find_or_add(device, handle, id) : NULL;
    if (!context) {
        MESSAGE_ONCE("cannot set up a pool on device %d; its allocations go to the driver",
                     ordinal);
        return NULL;
    }
    recent.current_id = current_id;
    recent.owner_id = id;
    recent.owner = context;
    return context;
}

struct context *context_current(void)
{
    unsigned long long id = 0;
    if (DRIVER(cuCtxGetId, NULL, &id) != CUDA_SUCCESS)
        return NULL;
    if (recent.owner && recent.current_id == id && recent.owner->id == recent.owner_id)
        return recent.owner;
    return look_up_current(id);
}

struct context *context_of_handle(CUcontext handle)
{
    bool pushed;
    if (driver_enter_context(handle, &pushed) != CUDA_SUCCESS)
        return NULL;
    struct context *context = context_current();
    driver_leave_context(pushed);
    return context;
}

struct context *context_of_stream(CUstream stream)
{
    CUcontext handle = NULL;
    return DRIVER(cuStreamGetCtx, stream, &handle) == CUDA_SUCCESS ? context_of_handle(handle)
                                                                   : NULL;
}

struct device *context_recent_device(void)
{
    return recent.owner ? recent.owner->device : NULL;
}

bool context_is_closing(const struct context *context)
{
    return context->closing && !pthread_equal(context->closer, pthread_self());
}

bool context_hold(struct context *context)
{
    while (context_is_closing(context))
        device_pause(context->device);
    if (context->id == 0)
        return false;
    context->holders++;
    return true;
}

void context_drop(struct context *context)
{
    context->holders--;
}
