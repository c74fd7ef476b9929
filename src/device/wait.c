#include "device/wait.h"

#include <utlist.h>

#include "device/capture.h"
#include "device/process.h"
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
    if (capture_forbid(context)) {
        result = DRIVER(cuCtxSynchronize);
        capture_allow(context);
    } else {
        result = wait_by_freeing_a_byte();
    }
    driver_leave_context(pushed);
    return result;
}

/* A peer's error is not this free's to report, and a faulted peer runs nothing. */
static void wait_for_peer(struct device *device)
{
    CUstreamCaptureMode mode = driver_relax_capture_mode();
    struct context *context;
    device_lock(device);
    LL_FOREACH (device->contexts, context) {
        if (!context_hold(context))
            continue;
        device_unlock(device);
        wait_for_context(context);
        device_lock(device);
        context_drop(context);
    }
    device_unlock(device);
    driver_restore_capture_mode(mode);
}

CUresult wait_as_free_does(struct context *owner)
{
    CUresult result = wait_for_context(owner);
    uint64_t peers = result == CUDA_SUCCESS ? owner->peer_devices : 0;
    for (; peers; peers &= peers - 1)
        wait_for_peer(device_from(__builtin_ctzll(peers)));
    return result;
}

void wait_note_peer_access(CUcontext accessed, bool enabled)
{
    struct context *peer = context_current();
    struct context *owner = context_of_handle(accessed);
    if (!peer || !owner) {
        /* We could not wait for this peer, so blocks must not be reused behind its back. */
        process_stop_pooling();
        return;
    }
    int ordinal = peer->device->ordinal;
    device_lock(owner->device);
    if (enabled)
        owner->peer_links[ordinal]++;
    else if (owner->peer_links[ordinal] > 0)
        owner->peer_links[ordinal]--;
    if (owner->peer_links[ordinal] > 0)
        owner->peer_devices |= (uint64_t)1 << ordinal;
    else
        owner->peer_devices &= ~((uint64_t)1 << ordinal);
    device_unlock(owner->device);
}
