#include "allocator/lookup/owner.h"

#include <utlist.h>

#include "allocator/lookup/current.h"

static bool find_in(struct context *context, CUdeviceptr address, struct owner *owner)
{
    FOR_EACH_HEAP (heap, context) {
        struct block *block = pool_block_at(&heap->pool, address);
        struct segment *segment =
            block ? block->segment : pool_segment_around(&heap->pool, address);
        if (segment) {
            bool live = block && block->state == BLOCK_LIVE;
            *owner = (struct owner){heap, segment, live ? block : NULL};
            return true;
        }
    }
    return false;
}

/* Needs the device's lock, and keeps it only where it gives true. */
static bool find_or_unlock(struct device *device, CUdeviceptr address, struct owner *owner)
{
    struct context *context;
    LL_FOREACH (device->contexts, context) {
        while (find_in(context, address, owner)) {
            /* If the context is dying, the driver may have given its addresses to someone else. */
            if (!context_is_closing(context))
                return true;
            device_pause_relock(device);
        }
    }
    device_unlock(device);
    return false;
}

/* `locked` is the device to try first, whose lock the caller holds; or NULL. No heap for none. */
static SLOW_PATH struct owner search(struct device *locked, CUdeviceptr address)
{
    struct owner owner;
    if (locked && find_or_unlock(locked, address, &owner))
        return owner;
    FOR_EACH_DEVICE (device) {
        if (device == locked)
            continue;
        device_lock(device);
        if (find_or_unlock(device, address, &owner))
            return owner;
    }
    return (struct owner){0};
}

bool owner_lock(CUdeviceptr address, struct owner *owner)
{
    /* Most often it is a block that this thread's context has on the device. */
    struct context *likely = context_recent();
    if (LIKELY(likely)) {
        device_lock(likely->device);
        struct block *block = pool_block_at(&likely->heap.pool, address);
        if (LIKELY(block && block->state == BLOCK_LIVE && !likely->closing)) {
            *owner = (struct owner){&likely->heap, block->segment, block};
            return true;
        }
    }
    struct owner found = search(likely ? likely->device : NULL, address);
    *owner = found;
    return found.heap != NULL;
}
