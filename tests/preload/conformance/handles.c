/* What the calls for mapped memory return in any order, wrong calls too. */
#include "../scenarios/buffers.h"

#include <stdio.h>
#include <stdlib.h>

#include "../../random.h"

#define UNIT (4 * MIB)

/* The first range is divided among several handles, and the others hold one each. */
enum {
    HANDLES = 4,
    RANGES = 3,
    MOST_UNITS = 3,
    STEPS = 1500
};

static struct handle {
    CUmemGenericAllocationHandle value;
    unsigned references;
    unsigned mappings;
    unsigned word; /* that was last written to it, or 0 */
} handles[HANDLES];

static struct range {
    CUdeviceptr start; /* 0 while it is not reserved */
    struct handle *units[MOST_UNITS];
} ranges[RANGES];

static uint64_t state;

static size_t units_of(const struct range *range)
{
    return range == ranges ? MOST_UNITS : 1;
}

/* The driver crashes on a handle that is gone, so no call here names one. */
static bool exists(const struct handle *handle)
{
    return handle->references + handle->mappings > 0;
}

static bool show(char call, CUresult result)
{
    printf(result ? "%c%d " : "%c ", call, result);
    return result == CUDA_SUCCESS;
}

static void create(struct handle *handle)
{
    if (!exists(handle) && show('c', CU(cuMemCreate)(&handle->value, UNIT, &exportable, 0)))
        *handle = (struct handle){handle->value, .references = 1};
}

static void release(struct handle *handle)
{
    if (exists(handle) && show('r', CU(cuMemRelease)(handle->value)))
        handle->references--;
}

static void reserve(struct range *range)
{
    if (!range->start)
        show('a', CU(cuMemAddressReserve)(&range->start, units_of(range) * UNIT, 0, 0, 0));
}

static void map(struct range *range, size_t unit, size_t size, struct handle *handle)
{
    if (!exists(handle) ||
        !show('m', CU(cuMemMap)(range->start + unit * UNIT, size, 0, handle->value, 0)))
        return;
    range->units[unit] = handle;
    handle->mappings++;
}

static void unmap(struct range *range, size_t unit, size_t size)
{
    if (!show('u', CU(cuMemUnmap)(range->start + unit * UNIT, size)))
        return;
    for (size_t i = unit; i < unit + size / UNIT; i++) {
        if (range->units[i])
            range->units[i]->mappings--;
        range->units[i] = NULL;
    }
}

static void look(CUdeviceptr address)
{
    unsigned long long flags = 0;
    unsigned type = 0;
    switch (random_below(&state, 3)) {
    case 0:
        if (show('g', CU(cuMemGetAccess)(&flags, &read_write.location, address)))
            printf("=%llu ", flags);
        break;
    case 1:
        show('p', CU(cuPointerGetAttribute)(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address));
        break;
    default:
        show('b', CU(cuMemGetAddressRange_v2)(NULL, &(size_t){0}, address));
    }
}

static void free_addresses(struct range *range)
{
    CUdeviceptr start = range->start;
    if (!show('f', CU(cuMemAddressFree)(start, units_of(range) * UNIT)))
        return;
    range->start = 0;
    /* At once, while nothing else can have these addresses. */
    switch (random_below(&state, 12)) {
    case 0:
        show('f', CU(cuMemAddressFree)(start, units_of(range) * UNIT));
        break;
    case 1:
        show('u', CU(cuMemUnmap)(start, UNIT));
        break;
    case 2:
        look(start);
        break;
    default:
        break;
    }
}

static void read_and_write(struct range *range, size_t unit)
{
    static unsigned last_word;
    struct handle *handle = range->units[unit];
    CUdeviceptr address = range->start + unit * UNIT;
    unsigned word = 0;
    if (!show('x', CU(cuMemcpyDtoH_v2)(&word, address, sizeof word)))
        return;
    EXPECT(handle && (handle->word == 0 || word == handle->word), true);
    if (!handle)
        return;
    handle->word = ++last_word;
    OK(CU(cuMemcpyHtoD_v2)(address, &handle->word, sizeof word));
    OK(CU(cuCtxSynchronize)());
}

static void retain(struct range *range, size_t unit)
{
    CUmemGenericAllocationHandle value = 0;
    if (!show('k', CU(cuMemRetainAllocationHandle)(&value, (void *)(range->start + unit * UNIT))))
        return;
    EXPECT(value, range->units[unit]->value);
    range->units[unit]->references++;
}

static void make_any_call(struct range *range, size_t unit, struct handle *handle)
{
    size_t rest = (1 + random_below(&state, units_of(range) - unit)) * UNIT;
    size_t size = random_below(&state, 8) ? rest : UNIT / 2;
    switch (random_below(&state, 9)) {
    case 0:
        map(range, unit, size_min(size, UNIT), handle);
        break;
    case 1:
        /* Over one unit at most, since what the driver makes of a gap is not documented. */
        show('s',
             CU(cuMemSetAccess)(range->start + unit * UNIT, size_min(size, UNIT), &read_write, 1));
        break;
    case 2:
        unmap(range, unit, size);
        break;
    case 3:
        release(handle);
        break;
    case 4:
        free_addresses(range);
        break;
    case 5:
        retain(range, unit);
        break;
    case 6:
        look(range->start + unit * UNIT);
        break;
    default:
        read_and_write(range, unit);
    }
}

/* What gpupool keeps comes only of the usual sequences, so those are made often, in part too. */
static void take_as_usual(struct range *range, size_t unit, struct handle *handle)
{
    uint64_t calls = 1 + random_below(&state, 8);
    create(handle);
    reserve(range);
    if (calls > 1)
        map(range, unit, UNIT, handle);
    if (calls > 2)
        show('s', CU(cuMemSetAccess)(range->start + unit * UNIT, UNIT, &read_write, 1));
    if (calls > 5)
        read_and_write(range, unit);
}

static void give_back_as_usual(struct range *range, size_t unit)
{
    uint64_t calls = 1 + random_below(&state, 8);
    struct handle *handle = range->units[unit];
    unmap(range, unit, UNIT);
    while (calls > 1 && handle->references > 0)
        release(handle);
    if (calls > 2 && range != ranges)
        free_addresses(range);
}

SCENARIO(random_calls_on_mapped_memory, COMPARED)
{
    const char *seed = getenv("SCENARIO_SEED");
    state = seed ? strtoull(seed, NULL, 10) : 1;
    keep_the_cache();
    allocate(100);
    for (int step = 1; step <= STEPS; step++) {
        struct range *range = &ranges[random_below(&state, RANGES)];
        size_t unit = random_below(&state, units_of(range));
        struct handle *handle = &handles[random_below(&state, HANDLES)];
        if (range->start && random_below(&state, 2))
            make_any_call(range, unit, handle);
        else if (range->units[unit])
            give_back_as_usual(range, unit);
        else if (handle->mappings == 0)
            take_as_usual(range, unit, handle);
        if (step % 15 == 0)
            printf("|\n");
    }
}

SCENARIO(freed_addresses_of_mapped_memory, COMPARED)
{
    CUdeviceptr address = 0;
    CUmemGenericAllocationHandle handle;
    keep_the_cache();
    allocate(100);
    cycle_buffer(UNIT);
    struct buffer freed = take_buffer(UNIT);
    OK(CU(cuMemUnmap)(freed.address, UNIT));
    OK(CU(cuMemAddressFree)(freed.address, UNIT));
    show('m', CU(cuMemMap)(freed.address, UNIT, 0, freed.handle, 0));
    freed = cycle_buffer(UNIT);
    show('a', CU(cuMemAddressReserve)(&address, UNIT, 0, freed.address, 0));
    printf("at the hint: %d\n", address == freed.address);
    for (int round = 0; round < 2; round++) {
        size_t alignment = round ? 512 * MIB : 3 * MIB;
        cycle_buffer(UNIT);
        OK(CU(cuMemCreate)(&handle, UNIT, &exportable, 0));
        if (show('a', CU(cuMemAddressReserve)(&address, UNIT, alignment, 0, 0)))
            printf("misaligned by %llu\n", address % alignment);
    }
}
