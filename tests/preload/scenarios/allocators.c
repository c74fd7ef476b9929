#include "allocators.h"

enum {
    SIDE = 2048 /* of a square of float4 that takes TAKEN */
};

CUresult take(enum allocator allocator, union memory *memory)
{
    const CUDA_ARRAY_DESCRIPTOR flat = {SIDE, SIDE, CU_AD_FORMAT_FLOAT, 4};
    const CUDA_ARRAY3D_DESCRIPTOR solid = {SIDE, SIDE, 0, CU_AD_FORMAT_FLOAT, 4, 0};
    const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                            .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE}};
    size_t pitch;
    CUmemoryPool pool;
    OK(CU(cuDeviceGetDefaultMemPool)(&pool, 0));
    switch (allocator) {
    case PLAIN:
        return CU(cuMemAlloc_v2)(&memory->address, TAKEN);
    case PITCHED:
        return CU(cuMemAllocPitch_v2)(&memory->address, &pitch, TAKEN / SIDE, SIDE, 4);
    case MANAGED:
        return CU(cuMemAllocManaged)(&memory->address, TAKEN, CU_MEM_ATTACH_GLOBAL);
    case ASYNC:
        return CU(cuMemAllocAsync)(&memory->address, TAKEN, NULL);
    case ASYNC_PER_THREAD:
        return CU(cuMemAllocAsync_ptsz)(&memory->address, TAKEN, NULL);
    case FROM_POOL:
        return CU(cuMemAllocFromPoolAsync)(&memory->address, TAKEN, pool, NULL);
    case FROM_POOL_PER_THREAD:
        return CU(cuMemAllocFromPoolAsync_ptsz)(&memory->address, TAKEN, pool, NULL);
    case CREATED:
        return CU(cuMemCreate)(&memory->handle, TAKEN, &properties, 0);
    case FLAT_ARRAY:
        return CU(cuArrayCreate_v2)(&memory->array, &flat);
    case SOLID_ARRAY:
        return CU(cuArray3DCreate_v2)(&memory->array, &solid);
    default:
        return CU(cuMipmappedArrayCreate)(&memory->mipmap, &solid, 1);
    }
}

CUresult give_back(enum allocator allocator, union memory memory)
{
    switch (allocator) {
    case ASYNC:
    case FROM_POOL:
        return CU(cuMemFreeAsync)(memory.address, NULL);
    case CREATED:
        return CU(cuMemRelease)(memory.handle);
    case FLAT_ARRAY:
    case SOLID_ARRAY:
        return CU(cuArrayDestroy)(memory.array);
    case MIPMAP:
        return CU(cuMipmappedArrayDestroy)(memory.mipmap);
    default:
        return CU(cuMemFree_v2)(memory.address);
    }
}
