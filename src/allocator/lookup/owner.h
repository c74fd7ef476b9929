/* Which heap an address belongs to, whatever thread or device asks. */
#pragma once

#include "allocator/device/context.h"

struct owner {
    struct heap *heap;
    struct segment *segment;
    struct block *block; /* NULL unless a live block starts at the address */
};

/* True, with the owner's device locked, where the address is in one of our segments. */
bool owner_lock(CUdeviceptr address, struct owner *owner);

static inline void owner_unlock(const struct owner *owner)
{
    device_unlock(owner->heap->context->device);
}
