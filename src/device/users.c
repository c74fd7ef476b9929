#include "device/users.h"

#include "device/process.h"

/* We could not wait for this user, so blocks must not be reused behind its back. */
static void lose_track(void)
{
    process_stop_pooling();
    MESSAGE_ONCE("pooling is off: cannot keep track of a context");
}

void users_note_context(CUcontext handle, CUdevice ordinal)
{
    if (process_active() && !context_add(handle, ordinal))
        lose_track();
}

CUresult users_note_peer_access(CUcontext accessed, bool enabled, CUresult result)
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

bool users_all(struct context *owner, const struct pool *pool, bool (*visit)(struct context *user))
{
    uint64_t ordinals = users_devices(owner, pool);
    bool all = true;
    FOR_EACH_DEVICE (device) {
        if (!(ordinals >> device->ordinal & 1))
            continue;
        device_lock(device);
        for (struct context *user = device->contexts; user && all; user = user->next)
            all = user == owner || visit(user);
        device_unlock(device);
    }
    return all;
}
