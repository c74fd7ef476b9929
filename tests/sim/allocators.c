/* The allocators that gpupool does not pool. They only take memory, and a handle is an address. */
#include "state.h"

static CUresult allocate(void *handle, size_t size, enum memory_kind kind)
{
    ENTER();
    return memory_allocate(handle, size, kind);
}

static CUresult release(CUdeviceptr address)
{
    ENTER();
    REQUIRE(memory_allocation_around(address), CUDA_ERROR_INVALID_HANDLE);
    memory_release(address);
    return CUDA_SUCCESS;
}

/* For one layer of float4. */
static CUresult allocate_array(void *array, size_t width, size_t height)
{
    return allocate(array, width * size_max(height, 1) * 4 * sizeof(float), MEMORY_DEVICE);
}

VARIANT(cuMemAllocManaged, (CUdeviceptr * address, size_t size, unsigned flags),
        flags ? allocate(address, size, MEMORY_MANAGED) : CUDA_ERROR_INVALID_VALUE)
VARIANT(cuArrayCreate_v2, (CUarray * array, const CUDA_ARRAY_DESCRIPTOR *shape),
        allocate_array((void *)array, shape->Width, shape->Height))
VARIANT(cuArray3DCreate_v2, (CUarray * array, const CUDA_ARRAY3D_DESCRIPTOR *shape),
        allocate_array((void *)array, shape->Width, shape->Height))
VARIANT(cuMipmappedArrayCreate,
        (CUmipmappedArray * array, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels),
        allocate_array((void *)array, shape->Width, shape->Height))
VARIANT(cuArrayDestroy, (CUarray array), release((CUdeviceptr)array))
VARIANT(cuMipmappedArrayDestroy, (CUmipmappedArray array), release((CUdeviceptr)array))

CUresult cuArray3DGetDescriptor_v2(CUDA_ARRAY3D_DESCRIPTOR *shape, CUarray array)
{
    *shape = (CUDA_ARRAY3D_DESCRIPTOR){.Format = CU_AD_FORMAT_FLOAT, .NumChannels = 4};
    return CUDA_SUCCESS;
}
