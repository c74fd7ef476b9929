#include "allocator/lookup/current.h"

#include "allocator/lookup/open.h"
#include "driver/driver.h"

/* `current_id` differs from `owner_id` under a green context. */
static THREAD_LOCAL struct {
    unsigned long long current_id;
    unsigned long long owner_id;
    struct context *owner;
} recent;

static struct context *find_or_add(struct device *device, CUcontext handle, unsigned long long id)
{
    device_lock(device);
    struct context *context = context_find_or_add(device, handle, id);
    device_unlock(device);
    return context;
}

/* On a stream of its own: even this query of the legacy stream destroys a blocking capture. */
static CUresult get_current_green_context(CUgreenCtx *green)
{
    CUstream stream = NULL;
    if (!DRIVER_HAS(cuStreamGetGreenCtx))
        return CUDA_SUCCESS;
    CUresult result = DRIVER(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    if (result != CUDA_SUCCESS)
        return result;
    result = DRIVER(cuStreamGetGreenCtx, stream, green);
    DRIVER(cuStreamDestroy_v2, stream);
    return result;
}

/*
 * Memory allocated under a green context belongs to the primary one and outlives the green one.
 * The green context retains the primary, so our brief retain creates and destroys nothing.
 */
static CUresult get_owning_handle(CUdevice ordinal, CUcontext *handle)
{
    CUgreenCtx green = NULL;
    CUresult result = get_current_green_context(&green);
    if (result != CUDA_SUCCESS)
        return result;
    if (!green)
        return DRIVER(cuCtxGetCurrent, handle);
    result = DRIVER(cuDevicePrimaryCtxRetain, handle, ordinal);
    return result == CUDA_SUCCESS ? DRIVER(cuDevicePrimaryCtxRelease_v2, ordinal) : result;
}

/* Takes the id of the current context, and gives that of its owner. */
static struct context *find_or_add_current(struct device *device, unsigned long long *id)
{
    device_lock(device);
    struct context *known = context_find(device, *id);
    device_unlock(device);
    if (known)
        return known;

    CUcontext handle = NULL;
    if (get_owning_handle(device->ordinal, &handle) != CUDA_SUCCESS ||
        DRIVER(cuCtxGetId, handle, id) != CUDA_SUCCESS)
        return NULL;
    return find_or_add(device, handle, *id);
}

static SLOW_PATH struct context *look_up_current(unsigned long long current_id)
{
    CUdevice ordinal = 0;
    if (current_id == 0 || DRIVER(cuCtxGetDevice, &ordinal) != CUDA_SUCCESS)
        return NULL;
    unsigned long long owner_id = current_id;
    struct device *device = open_device(ordinal);
    struct context *context = device ? find_or_add_current(device, &owner_id) : NULL;
    if (!context) {
        MESSAGE_ONCE("cannot set up a pool on device %d; its allocations go to the driver",
                     ordinal);
        return NULL;
    }
    recent.current_id = current_id;
    recent.owner_id = owner_id;
    recent.owner = context;
    return context;
}

struct context *context_current(void)
{
    unsigned long long id = 0;
    if (DRIVER(cuCtxGetId, NULL, &id) != CUDA_SUCCESS)
        return NULL;
    struct context *owner = recent.owner;
    if (LIKELY(owner && recent.current_id == id && owner->id == recent.owner_id))
        return owner;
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

struct context *context_add(CUcontext handle, CUdevice ordinal)
{
    unsigned long long id = 0;
    struct device *device = open_device(ordinal);
    if (!device || DRIVER(cuCtxGetId, handle, &id) != CUDA_SUCCESS)
        return NULL;
    return find_or_add(device, handle, id);
}

struct context *context_recent(void)
{
    return recent.owner;
}
