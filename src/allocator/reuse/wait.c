#include "allocator/reuse/wait.h"

#include "allocator/device/capture.h"
#include "allocator/device/context.h"
#include "allocator/device/pause.h"
#include "allocator/unpooled/stream_pools.h"
#include "driver/driver.h"

/*
 * During a capture only a real free waits for the other streams, and fails exactly where a free is
 * forbidden. Pinned memory does as well, more slowly, when the card has no byte to spare.
 */
static SLOW_PATH CUresult wait_by_freeing_a_byte(void)
{
    const struct backing *backing = &backing_device;
    CUdeviceptr byte = 0;
    CUresult result = backing->allocate(&byte, 1, 0);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        backing = &backing_pinned;
        result = backing->allocate(&byte, 1, 0);
    }
    return result == CUDA_SUCCESS ? backing->free(byte) : result;
}

/*
 * cuCtxSynchronize trims the stream-ordered pools, and a real free does not. The other ways to wait
 * are slower with many streams, so they are only for when a pool has something to lose.
 */
static SLOW_PATH CUresult wait_without_trimming(const struct context *context)
{
    if (!stream_pools_must_not_be_trimmed(context->device->ordinal))
        return DRIVER(cuCtxSynchronize);
    if (!DRIVER_HAS(cuCtxRecordEvent))
        return wait_by_freeing_a_byte();
    unsigned flags = 0;
    DRIVER(cuCtxGetFlags, &flags);
    bool sleeps = (flags & CU_CTX_SCHED_MASK) == CU_CTX_SCHED_BLOCKING_SYNC;
    CUresult result =
        driver_check_all_work(context->handle, sleeps ? CU_EVENT_BLOCKING_SYNC : 0, true);
    return result == CUDA_SUCCESS ? result : DRIVER(cuCtxSynchronize);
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
    uint64_t launches = pause_launch_count();
    if (UNLIKELY(!wait->captures_forbidden))
        result = wait_by_freeing_a_byte();
    else if (UNLIKELY(stream_pools_are_used()))
        result = wait_without_trimming(wait->context);
    else
        result = DRIVER(cuCtxSynchronize);
    if (result == CUDA_SUCCESS)
        atomic_store_explicit(&wait->context->drained_at, launches, memory_order_release);
    driver_leave_context(pushed);
    return result;
}

/* Its error is nobody's to report, and a faulted context runs nothing. */
static bool wait_for_peer(struct context *peer)
{
    if (!context_hold_relock(peer))
        return true;
    struct wait wait = wait_begin(peer);
    device_unlock(peer->device);
    IN_RELAXED_MODE(wait_for_context(&wait));
    device_lock(peer->device);
    wait_end(&wait);
    context_drop(peer);
    return true;
}

static SLOW_PATH void end_and_wait_for_peers(struct wait wait, const struct heap *heap)
{
    /* The owner's captures have no reason to wait for other contexts. */
    device_lock(wait.context->device);
    wait_end(&wait);
    device_unlock(wait.context->device);
    context_visit_all(wait.context, heap_peer_devices(heap), wait_for_peer);
}

CUresult wait_as_free_does(struct wait *wait, const struct heap *heap)
{
    CUresult result = wait_for_context(wait);
    if (result == CUDA_SUCCESS && UNLIKELY(heap_peer_devices(heap))) {
        end_and_wait_for_peers(*wait, heap);
        wait->captures_forbidden = false;
    }
    return result;
}
