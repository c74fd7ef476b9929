#include "device/wait.h"

#include "device/capture.h"
#include "device/gate.h"
#include "device/users.h"
#include "driver/driver.h"

/*
 * During a capture only a real free waits for the other streams, and fails exactly where a free is
 * forbidden. Pinned memory does as well, more slowly, when the card has no byte to spare.
 */
static CUresult wait_by_freeing_a_byte(void)
{
    CUdeviceptr on_device = 0;
    CUresult result = DRIVER(cuMemAlloc_v2, &on_device, 1);
    if (result != CUDA_ERROR_OUT_OF_MEMORY)
        return result == CUDA_SUCCESS ? DRIVER(cuMemFree_v2, on_device) : result;

    void *on_host = NULL;
    result = DRIVER(cuMemHostAlloc, &on_host, 1, 0);
    return result == CUDA_SUCCESS ? DRIVER(cuMemFreeHost, on_host) : result;
}

static CUresult wait_for_context(struct context *context)
{
    bool pushed;
    CUresult result = driver_enter_context(context->handle, &pushed);
    if (result != CUDA_SUCCESS)
        return result;
    uint64_t launches = gate_launches_done();
    if (capture_forbid(context)) {
        result = DRIVER(cuCtxSynchronize);
        capture_allow(context);
    } else {
        result = wait_by_freeing_a_byte();
    }
    if (result == CUDA_SUCCESS)
        atomic_store_explicit(&context->drained_at, launches, memory_order_release);
    driver_leave_context(pushed);
    return result;
}

/* Its error is not this free's to report, and a faulted context runs nothing. */
static bool wait_for_user(struct context *user)
{
    if (!context_hold(user))
        return true;
    device_unlock(user->device);
    CUstreamCaptureMode mode = driver_relax_capture_mode();
    wait_for_context(user);
    driver_restore_capture_mode(mode);
    device_lock(user->device);
    context_drop(user);
    return true;
}

CUresult wait_as_free_does(struct context *owner, const struct pool *pool)
{
    CUresult result = wait_for_context(owner);
    if (result == CUDA_SUCCESS)
        users_all(owner, pool, wait_for_user);
    return result;
}
