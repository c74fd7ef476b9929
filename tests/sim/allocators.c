/* The allocators that gpupool does not pool. Here they only take room, and a handle is an address.
 */
#include "state.h"

static CUresult allocate(void *handle, size_t size)
{
    ENTER();
    return memory_allocate(handle, size);
}

/* For one layer of float4. */
static size_t array_size(size_t width, size_t height)
{
    return width * height * 4 * sizeof(float);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                            unsigned element_size)
{
    *pitch = size_round_up(width, 512);
    return allocate(address, *pitch * height);
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device)
{
    *pool = NULL;
    return CUDA_SUCCESS;
}

#define ASYNC (CUdeviceptr * address, size_t size, CUstream stream)
#define FROM_POOL (CUdeviceptr * address, size_t size, CUmemoryPool pool, CUstream stream)

VARIANT(cuMemAllocManaged, (CUdeviceptr * address, size_t size, unsigned flags),
        allocate(address, size))
VARIANT(cuMemAllocAsync, ASYNC, allocate(address, size))
VARIANT(cuMemAllocAsync_ptsz, ASYNC, allocate(address, size))
VARIANT(cuMemAllocFromPoolAsync, FROM_POOL, allocate(address, size))
VARIANT(cuMemAllocFromPoolAsync_ptsz, FROM_POOL, allocate(address, size))
VARIANT(cuMemCreate,
        (CUmemGenericAllocationHandle * handle, size_t size, const CUmemAllocationProp *properties,
         unsigned long long flags),
        allocate(handle, size))
VARIANT(cuArrayCreate_v2, (CUarray * array, const CUDA_ARRAY_DESCRIPTOR *shape),
        allocate((void *)array, array_size(shape->Width, shape->Height)))
VARIANT(cuArray3DCreate_v2, (CUarray * array, const CUDA_ARRAY3D_DESCRIPTOR *shape),
        allocate((void *)array, array_size(shape->Width, shape->Height)))
VARIANT(cuMipmappedArrayCreate,
        (CUmipmappedArray * array, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels),
        allocate((void *)array, array_size(shape->Width, shape->Height)))
