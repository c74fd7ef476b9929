#include "allocator/calls/peer_access.h"

#include "allocator/device/context.h"
#include "allocator/device/process.h"
#include "allocator/lookup/current.h"
#include "allocator/memory/mapping.h"
#include "allocator/reuse/deferred.h"

/* We could not wait for this context, so blocks must not be reused behind its back. */
static void lose_track(void)
{
    process_stop_pooling();
    MESSAGE_ONCE("pooling is off: cannot keep track of a context");
}

static bool await_reuse(struct context *context)
{
    deferred_await_reuse_relock(context);
    return true;
}

void peer_access_note_context(CUcontext handle, CUdevice ordinal)
{
    if (!process_active())
        return;
    const struct context *context = context_add(handle, ordinal);
    if (!context)
        lose_track();
    context_visit_all(context, ALL_DEVICES, await_reuse);
}

/* CUDA does not say that one made later inherits its primary context's waits. */
CUresult peer_access_note_green_context(bool made, CUresult result)
{
    if (result != CUDA_SUCCESS || !process_active())
        return result;
    context_count_green(made);
    if (made)
        context_visit_all(NULL, ALL_DEVICES, await_reuse);
    return result;
}

CUresult peer_access_note_change(CUcontext accessed, bool enabled, CUresult result)
{
    if (result != CUDA_SUCCESS || !process_active())
        return result;
    struct context *peer = context_current();
    struct context *owner = context_of_handle(accessed);
    if (!peer || !owner) {
        lose_track();
        return result;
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
    if (enabled)
        result = mapping_open_to_peers_relock(&owner->heap);
    device_unlock(owner->device);
    return result;
}

/* The flag announces that another device, such as a network card, may reach any block. */
CUresult peer_access_note_flags(unsigned flags, CUresult result)
{
    if (result != CUDA_SUCCESS || !(flags & ABI_CTX_SYNC_MEMOPS) || !process_active())
        return result;
    deferred_end();
    context_visit_all(NULL, ALL_DEVICES, await_reuse);
    FOR_EACH_DEVICE (device) {
        device_lock(device);
        mapping_end_relock(device, "the program has set CU_CTX_SYNC_MEMOPS, as UCX does");
        device_unlock(device);
    }
    if (process_settings()->free == FREE_DEFERRED)
        MESSAGE_ONCE("frees wait from now on, despite GPUPOOL_FREE=deferred: the program has set "
                     "CU_CTX_SYNC_MEMOPS, as UCX does for a network card");
    return result;
}
