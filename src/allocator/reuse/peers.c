#include "allocator/reuse/peers.h"

bool peers_all(const struct context *except, uint64_t ordinals, bool (*visit)(struct context *peer))
{
    bool all = true;
    FOR_EACH_DEVICE (device) {
        if (!(ordinals >> device->ordinal & 1))
            continue;
        device_lock(device);
        for (struct context *other = device->contexts; other && all; other = other->next)
            all = other == except || visit(other);
        device_unlock(device);
    }
    return all;
}
