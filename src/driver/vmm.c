#include "driver/vmm.h"

#include "base/clock.h"
#include "base/message.h"
#include "base/size.h"
#include "driver/driver.h"
#include "host/host_room.h"

enum {
    MOST_TRIES_TO_MAP_AGAIN = 1000
};

static CUresult create_at(CUmemGenericAllocationHandle *handle, size_t size, int type, int id)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = {(CUmemLocationType)type, id}};
    return DRIVER(cuMemCreate, handle, size, &properties, 0);
}

CUresult vmm_create(CUmemGenericAllocationHandle *handle, size_t size, int ordinal)
{
    return create_at(handle, size, CU_MEM_LOCATION_TYPE_DEVICE, ordinal);
}

/* The device's own NUMA node is the fastest, but a container may forbid the choice. */
CUresult vmm_create_on_host(CUmemGenericAllocationHandle *handle, size_t size, int ordinal)
{
    int turn;
    int node = 0;
    CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
    DRIVER(cuDeviceGetAttribute, &node, (CUdevice_attribute)ABI_ATTRIBUTE_HOST_NUMA_ID, ordinal);
    if (host_room_begin(size, &turn) && (result = create_at(handle, size, ABI_LOCATION_HOST_NUMA,
                                                            node < 0 ? 0 : node)) != CUDA_SUCCESS)
        result = create_at(handle, size, ABI_LOCATION_HOST, 0);
    host_room_end(turn);
    return result;
}

CUresult vmm_allow(CUdeviceptr address, size_t size, uint64_t ordinals)
{
    CUresult result = CUDA_SUCCESS;
    for (; ordinals && result == CUDA_SUCCESS; ordinals &= ordinals - 1) {
        CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, __builtin_ctzll(ordinals)},
                                  CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
        result = DRIVER(cuMemSetAccess, address, size, &access, 1);
    }
    return result;
}

CUresult vmm_map(CUdeviceptr address, size_t size, CUmemGenericAllocationHandle handle,
                 uint64_t ordinals)
{
    CUresult result = DRIVER(cuMemMap, address, size, 0, handle, 0);
    if (result == CUDA_SUCCESS && (result = vmm_allow(address, size, ordinals)) != CUDA_SUCCESS)
        DRIVER(cuMemUnmap, address, size);
    return result;
}

/* It was mapped before, so only a passing want of page tables can be in the way. */
void vmm_map_again(CUdeviceptr address, size_t size, CUmemGenericAllocationHandle handle,
                   uint64_t ordinals)
{
    for (int tried = 0; tried < MOST_TRIES_TO_MAP_AGAIN; tried++) {
        if (vmm_map(address, size, handle, ordinals) == CUDA_SUCCESS)
            return;
        clock_sleep(MILLISECOND);
    }
    MESSAGE(
        "the driver would not map %s of the program's memory again, so its next use will fault; "
        "set GPUPOOL_SEGMENTS=ordinary",
        SIZE_TEXT(size));
}
