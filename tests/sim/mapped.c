/* Memory from cuMemCreate. A handle is the address of its memory, which a mapping shows again. */
#include <sys/mman.h>

#include "state.h"

static struct range *mappings;
static struct range *reservations;
static _Atomic bool card_refuses;

void sim_refuse_handles_on_card(bool refuses)
{
    card_refuses = refuses;
}

struct range *mapping_around(CUdeviceptr address)
{
    return range_around(mappings, address);
}

const struct range *reservation_around(CUdeviceptr address)
{
    return range_around(reservations, address);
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
    int type = (int)properties->location.type;
    bool on_host = type == ABI_LOCATION_HOST || type == ABI_LOCATION_HOST_NUMA;
    REQUIRE(type != ABI_LOCATION_HOST_NUMA || sim_option("SIM_NUMA", 1), CUDA_ERROR_INVALID_VALUE);
    REQUIRE(on_host || !card_refuses, CUDA_ERROR_OUT_OF_MEMORY);
    REQUIRE(size > 0 && size % PAGE == 0, CUDA_ERROR_INVALID_VALUE);
    TRY(memory_take(&sim.devices[on_host ? 0 : properties->location.id & 0xff].primary, handle,
                    size, on_host ? MEMORY_LASTING_ON_HOST : MEMORY_LASTING));
    return add_references(*handle, 1);
}

static void *map_nothing(CUdeviceptr address, size_t size)
{
    return mmap((void *)address, size, PROT_NONE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0), -1, 0);
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags)
{
    ENTER();
    void *space = map_nothing(0, size + PAGE);
    REQUIRE(space != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
    *address = size_round_up((uintptr_t)space, PAGE);
    struct range *reservation = malloc(sizeof *reservation);
    *reservation = (struct range){.start = *address, .size = size};
    LL_PREPEND(reservations, reservation);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    ENTER();
    const struct range *memory = memory_allocation_around(handle);
    REQUIRE(memory && !mapping_around(address), CUDA_ERROR_INVALID_VALUE);
    REQUIRE(offset == 0 && size == memory->size, CUDA_ERROR_NOT_SUPPORTED);
    if (mmap((void *)address, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memory_file,
             (off_t)(handle - memory_start)) == MAP_FAILED)
        sim_abort("cannot map a handle", address);
    struct range *mapping = malloc(sizeof *mapping);
    *mapping = (struct range){
        address, size, memory->context, memory->kind, .serial = memory->serial, .handle = handle};
    LL_PREPEND(mappings, mapping);
    return add_references(handle, 1);
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                        size_t count)
{
    ENTER();
    for (CUdeviceptr end = address + size; address < end;) {
        struct range *range = mapping_around(address);
        REQUIRE(range, CUDA_ERROR_INVALID_VALUE);
        for (size_t i = 0; i < count; i++)
            range->allowed_devices |= 1U << access[i].location.id;
        address = range->start + range->size;
    }
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size)
{
    ENTER();
    struct range *mapping;
    struct range *next;
    REQUIRE(mapping_around(address), CUDA_ERROR_INVALID_VALUE);
    if (work_will_touch(address, size))
        sim_abort("memory was unmapped under unfinished work", address);
    LL_FOREACH_SAFE (mappings, mapping, next) {
        if (mapping->start - address >= size)
            continue;
        TRY(add_references(mapping->handle, -1));
        LL_DELETE(mappings, mapping);
        free(mapping);
    }
    map_nothing(address, size);
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
    ENTER();
    const struct range *mapping = mapping_around((CUdeviceptr)address);
    REQUIRE(mapping, CUDA_ERROR_INVALID_VALUE);
    *handle = mapping->handle;
    return add_references(*handle, 1);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    ENTER();
    return add_references(handle, -1);
}

/* No handle here is made for it. */
CUresult cuMemExportToShareableHandle(void *exported, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags)
{
    ENTER();
    return CUDA_ERROR_INVALID_VALUE;
}
