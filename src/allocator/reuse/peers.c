#include "allocator/reuse/peers.h"

#include "allocator/device/process.h"
#include "allocator/reuse/deferred.h"

/* We could not wait for this user, so blocks must not be reused behind its back. */
static void lose_track(void)
{
    process_stop_pooling();
    MESSAGE_ONCE("pooling is off: cannot keep track of a context");
}

static bool await_reuse(struct context *context)
{
    deferred_await_reuse(context);
    return true;
}

static bool visit_others(const struct context *known, uint64_t ordinals,
                         bool (*visit)(struct context *other))
{
    bool all = true;
    FOR_EACH_DEVICE (device) {
        if (!(ordinals >> device->ordinal & 1))
            continue;
        device_lock(device);
        for (struct context *other = device->contexts; other && all; other = other->next)
            all = other == known || visit(other);
        device_unlock(device);
    }
    return all;
}

void peer_access_note_context(CUcontext handle, CUdevice ordinal)
{
    if (!process_active())
        return;
    const struct context *context = context_add(handle, ordinal);
    if (!context)
        lose_track();
    visit_others(context, UINT64_MAX, await_reuse);
}

/* CUDA does not say that one made later inherits its primary context's waits. */
CUresult peer_access_note_green_context(bool made, CUresult result)
{
    if (result != CUDA_SUCCESS || !process_active())
        return result;
    context_count_green(made);
    if (made)
        visit_others(NULL, UINT64_MAX, await_reuse);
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
    device_unlock(owner->device);
    return result;
}

bool peers_all(struct context *owner, const struct pool *pool, bool (*visit)(struct context *user))
{
    return visit_others(owner, peers_devices(owner, pool), visit);
}
