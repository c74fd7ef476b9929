#include "allocator/reuse/wait.h"

#include "allocator/device/capture.h"
#include "allocator/device/launch_gate.h"
#include "allocator/reuse/peers.h"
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

struct wait wait_begin(struct context *owner)
{
    return (struct wait){owner, capture_forbid(owner)};
}

void wait_end(struct wait *wait)
{
    if (wait->captures_forbidden)
        capture_allow(wait->context);
    wait->captures_forbidden = false;
}

static CUresult wait_for_context(const struct wait *wait)
{
    bool pushed;
    CUresult result = driver_enter_context(wait->context->handle, &pushed);
    if (result != CUDA_SUCCESS)
        return result;
    uint64_t launches = launch_gate_passed();
    result = wait->captures_forbidden ? DRIVER(cuCtxSynchronize) : wait_by_freeing_a_byte();
    if (result == CUDA_SUCCESS)
        atomic_store_explicit(&wait->context->drained_at, launches, memory_order_release);
    driver_leave_context(pushed);
    return result;
}

/* Its error is nobody's to report, and a faulted context runs nothing. */
static void wait_on_our_own_account(struct context *context, bool even_during_a_capture)
{
    if (!context_hold(context))
        return;
    struct wait wait = wait_begin(context);
    if (wait.captures_forbidden || even_during_a_capture) {
        device_unlock(context->device);
        CUstreamCaptureMode mode = driver_relax_capture_mode();
        wait_for_context(&wait);
        driver_restore_capture_mode(mode);
        device_lock(context->device);
    }
    wait_end(&wait);
    context_drop(context);
}

static bool wait_for_user(struct context *user)
{
    wait_on_our_own_account(user, true);
    return true;
}

bool wait_without_stalling_launches(struct context *context)
{
    if (!context_is_closing(context))
        wait_on_our_own_account(context, false);
    return true;
}

CUresult wait_as_free_does(struct wait *wait, const struct pool *pool)
{
    struct context *owner = wait->context;
    CUresult result = wait_for_context(wait);
    if (result != CUDA_SUCCESS || !peers_devices(owner, pool))
        return result;
    /* The owner's captures have no reason to wait for other contexts. */
    device_lock(owner->device);
    wait_end(wait);
    device_unlock(owner->device);
    peers_all(owner, pool, wait_for_user);
    return result;
}
