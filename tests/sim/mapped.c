/* Memory from cuMemCreate. A handle is the address of its memory, which a mapping shows again. */
#include <sys/mman.h>
#include <unistd.h>

#include "state.h"

static struct range *mappings;
static struct range *reservations;
static struct range *freed_reservations;
static _Atomic bool card_refuses;

void sim_refuse_handles_on_card(bool refuses)
{
    card_refuses = refuses;
}

struct range *mapping_around(CUdeviceptr address)
{
    return range_around(mappings, address);
}

size_t sim_mapped_on_card(CUdeviceptr address, size_t size)
{
    size_t bytes = 0;
    sim_lock();
    for (const struct range *range = mappings; range; range = range->next)
        if (range->kind == MEMORY_LASTING)
            bytes += size_left(size_min(range->start + range->size, address + size),
                               size_max(range->start, address));
    sim_unlock();
    return bytes;
}

const struct range *reservation_around(CUdeviceptr address)
{
    return range_around(reservations, address);
}

static CUresult add_references(CUmemGenericAllocationHandle handle, int by_handle, int by_mapping)
{
    struct range *allocation = memory_allocation_around(handle);
    REQUIRE(allocation && allocation->references + by_handle >= 0, CUDA_ERROR_INVALID_VALUE);
    allocation->references += by_handle;
    allocation->mappings += by_mapping;
    if (allocation->references + allocation->mappings == 0)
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
    memory_allocation_around(*handle)->is_exportable = properties->requestedHandleTypes;
    return add_references(*handle, 1, 0);
}

static bool any_overlaps(const struct range *list, CUdeviceptr address, size_t size)
{
    while (list && !(list->start < address + size && address < list->start + list->size))
        list = list->next;
    return list;
}

static bool is_reserved(CUdeviceptr address, size_t size)
{
    const struct range *reservation = reservation_around(address);
    return reservation && size <= reservation->start + reservation->size - address;
}

static bool splits_a_mapping(CUdeviceptr address, size_t size)
{
    const struct range *first = mapping_around(address);
    const struct range *last = mapping_around(address + size - 1);
    return (first && first->start != address) ||
           (last && last->start + last->size != address + size);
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
    size_t unit = size_max(alignment, PAGE);
    REQUIRE(address && size > 0 && flags == 0 && (alignment & (alignment - 1)) == 0,
            CUDA_ERROR_INVALID_VALUE);
    /* Freed addresses stay out of the host's hands, so that a hint can have them. */
    const struct range *freed = range_around(freed_reservations, hint);
    if (freed && freed->start == hint && freed->size >= size &&
        !any_overlaps(reservations, hint, size)) {
        *address = hint;
    } else {
        void *space = map_nothing(0, size + unit);
        REQUIRE(space != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
        *address = size_round_up((uintptr_t)space, unit);
    }
    struct range *reservation = malloc(sizeof *reservation);
    *reservation = (struct range){.start = *address, .size = size};
    LL_PREPEND(reservations, reservation);
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size)
{
    ENTER();
    struct range *reservation = range_around(reservations, address);
    REQUIRE(reservation && reservation->start == address && reservation->size == size &&
                !any_overlaps(mappings, address, size),
            CUDA_ERROR_INVALID_VALUE);
    LL_DELETE(reservations, reservation);
    LL_PREPEND(freed_reservations, reservation);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    ENTER();
    const struct range *memory = memory_allocation_around(handle);
    REQUIRE(memory && flags == 0 && is_reserved(address, size), CUDA_ERROR_INVALID_VALUE);
    REQUIRE(offset == 0 && size == memory->size, CUDA_ERROR_NOT_SUPPORTED);
    REQUIRE(!any_overlaps(mappings, address, size), CUDA_ERROR_INVALID_VALUE);
    if (mmap((void *)address, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memory_file,
             (off_t)(handle - memory_start)) == MAP_FAILED)
        sim_abort("cannot map a handle", address);
    struct range *mapping = malloc(sizeof *mapping);
    *mapping = (struct range){
        address, size, memory->context, memory->kind, .serial = memory->serial, .handle = handle};
    LL_PREPEND(mappings, mapping);
    return add_references(handle, 0, 1);
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                        size_t count)
{
    ENTER();
    REQUIRE(mapping_around(address) && !splits_a_mapping(address, size), CUDA_ERROR_INVALID_VALUE);
    for (struct range *range = mappings; range; range = range->next)
        for (size_t i = 0; range->start - address < size && i < count; i++)
            range->allowed_devices = access[i].flags
                                         ? range->allowed_devices | 1U << access[i].location.id
                                         : range->allowed_devices & ~(1U << access[i].location.id);
    return CUDA_SUCCESS;
}

CUresult cuMemGetAccess(unsigned long long *flags, const CUmemLocation *location,
                        CUdeviceptr address)
{
    ENTER();
    const struct range *mapping = mapping_around(address);
    REQUIRE(mapping, CUDA_ERROR_INVALID_VALUE);
    *flags = mapping->allowed_devices >> location->id & 1 ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : 0;
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size)
{
    ENTER();
    struct range *mapping;
    struct range *next;
    REQUIRE(is_reserved(address, size) && !splits_a_mapping(address, size),
            CUDA_ERROR_INVALID_VALUE);
    if (work_will_touch(address, size))
        sim_abort("memory was unmapped under unfinished work", address);
    LL_FOREACH_SAFE (mappings, mapping, next) {
        if (mapping->start - address >= size)
            continue;
        TRY(add_references(mapping->handle, 0, -1));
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
    return add_references(*handle, 1, 0);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    ENTER();
    return add_references(handle, -1, 0);
}

/* Nobody imports it. */
CUresult cuMemExportToShareableHandle(void *exported, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags)
{
    ENTER();
    const struct range *memory = memory_allocation_around(handle);
    REQUIRE(memory && memory->is_exportable, CUDA_ERROR_INVALID_VALUE);
    *(int *)exported = dup(memory_file);
    return CUDA_SUCCESS;
}
