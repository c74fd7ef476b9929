/* Every way of taking device memory, each for the same amount. */
#pragma once

#include "scenario.h"

#define TAKEN (64 * MIB)

enum allocator {
    PLAIN,
    PITCHED,
    MANAGED,
    ASYNC,
    ASYNC_PER_THREAD,
    FROM_POOL,
    FROM_POOL_PER_THREAD,
    CREATED,
    FLAT_ARRAY,
    SOLID_ARRAY,
    MIPMAP,
    ALLOCATORS
};

union memory {
    CUdeviceptr address;
    CUmemGenericAllocationHandle handle;
    CUarray array;
    CUmipmappedArray mipmap;
};

CUresult take(enum allocator allocator, union memory *memory);
CUresult give_back(enum allocator allocator, union memory memory);
