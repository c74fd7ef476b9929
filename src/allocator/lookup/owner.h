/* Which pool an address belongs to, whatever thread or device asks. */
#pragma once

#include "allocator/device/context.h"

struct owner {
    struct context *context;
    struct pool *pool;
    struct segment *segment;
    struct block *block; /* NULL unless a live block starts at the address */
};

/* True, with the owner's device locked, where the address is in one of our segments. */
bool owner_lock(CUdeviceptr address, struct owner *owner);
