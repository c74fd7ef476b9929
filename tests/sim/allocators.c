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

/* Memory from cuMemCreate. A mapping only keeps it alive; it cannot be read or written there. */

static struct mapping {
    CUdeviceptr address;
    CUmemGenericAllocationHandle handle;
} mappings[256];

static struct mapping *mapping_at(CUdeviceptr address)
{
    for (size_t i = 0; i < sizeof mappings / sizeof *mappings; i++)
        if (mappings[i].address == address)
            return &mappings[i];
    return NULL;
}

static CUresult add_references(CUmemGenericAllocationHandle handle, int more)
{
    struct range *allocation = memory_allocation_around(handle);
    REQUIRE(allocation, CUDA_ERROR_INVALID_VALUE);
    if ((allocation->references += more) == 0)
        memory_release(handle);
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    ENTER();
    TRY(memory_take(&sim.devices[properties->location.id & 0xff].primary, handle, size,
                    MEMORY_LASTING));
    return add_references(*handle, 1);
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags)
{
    ENTER();
    static CUdeviceptr next = (CUdeviceptr)1 << 60;
    *address = next;
    next += size;
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    ENTER();
    *mapping_at(0) = (struct mapping){address, handle};
    return add_references(handle, 1);
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size)
{
    ENTER();
    REQUIRE(mapping_at(address), CUDA_ERROR_INVALID_VALUE);
    for (size_t offset = 0; offset < size; offset += PAGE) {
        struct mapping *mapping = mapping_at(address + offset);
        if (mapping) {
            TRY(add_references(mapping->handle, -1));
            mapping->address = 0;
        }
    }
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
    ENTER();
    const struct mapping *mapping = mapping_at((CUdeviceptr)address);
    REQUIRE(mapping, CUDA_ERROR_INVALID_VALUE);
    *handle = mapping->handle;
    return add_references(*handle, 1);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    ENTER();
    return add_references(handle, -1);
}
