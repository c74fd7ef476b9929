#include "allocator/lookup/owner.h"

#include <utlist.h>

static bool find_in(struct context *context, CUdeviceptr address, struct owner *owner)
{
    FOR_EACH_POOL (pool, context) {
        struct block *block = pool_block_at(pool, address);
        struct segment *segment = block ? block->segment : pool_segment_around(pool, address);
        if (segment) {
            bool live = block && block->state == BLOCK_LIVE;
            *owner = (struct owner){context, pool, segment, live ? block : NULL};
            return true;
        }
    }
    return false;
}

static bool lock_if_on(struct device *device, CUdeviceptr address, struct owner *owner)
{
    struct context *context;
    device_lock(device);
    LL_FOREACH (device->contexts, context) {
        while (find_in(context, address, owner)) {
            /* If the context is dying, the driver may have given its addresses to someone else. */
            if (!context_is_closing(context))
                return true;
            device_pause(device);
        }
    }
    device_unlock(device);
    return false;
}

bool owner_lock(CUdeviceptr address, struct owner *owner)
{
    struct device *likely = context_recent_device();
    if (likely && lock_if_on(likely, address, owner))
        return true;
    FOR_EACH_DEVICE (device)
        if (device != likely && lock_if_on(device, address, owner))
            return true;
    return false;
}
