/* What the driver says about an address. Addresses are printed as offsets from their block. */
#include <stdio.h>

#include "../scenarios/scenario.h"

#define UNTOUCHED 0x77777777ULL
#define ATTRIBUTE(name) CU_POINTER_ATTRIBUTE_##name

static CUpointer_attribute attributes[] = {
    ATTRIBUTE(CONTEXT),          ATTRIBUTE(MEMORY_TYPE),
    ATTRIBUTE(DEVICE_POINTER),   ATTRIBUTE(HOST_POINTER),
    ATTRIBUTE(SYNC_MEMOPS),      ATTRIBUTE(IS_MANAGED),
    ATTRIBUTE(DEVICE_ORDINAL),   ATTRIBUTE(IS_LEGACY_CUDA_IPC_CAPABLE),
    ATTRIBUTE(RANGE_START_ADDR), ATTRIBUTE(RANGE_SIZE),
    ATTRIBUTE(MAPPED),
};

enum {
    ATTRIBUTES = sizeof attributes / sizeof *attributes
};

static void print_value(unsigned long long value, CUdeviceptr block)
{
    if (value == UNTOUCHED)
        printf(" -");
    else if (value == (uintptr_t)current_context())
        printf(" context");
    else if (value - block < GIB)
        printf(" +%llu", value - block);
    else
        printf(" %d", (int)value);
}

static void print_range(CUdeviceptr block, size_t offset)
{
    CUdeviceptr base = UNTOUCHED;
    size_t size = UNTOUCHED;
    cudaIpcMemHandle_t handle;
    unsigned flags = 0;
    printf(" range %d", CU(cuMemGetAddressRange_v2)(&base, &size, block + offset));
    print_value(base, block);
    print_value(size, block);
    printf(", export %d", cudaIpcGetMemHandle(&handle, (void *)(block + offset)));
    printf(", host flags %d", CU(cuMemHostGetFlags)(&flags, (void *)(block + offset)));
    printf(" %u", flags);
}

static void describe(const char *place, void *start, size_t offset)
{
    CUdeviceptr block = (CUdeviceptr)start;
    unsigned long long values[ATTRIBUTES];
    void *outputs[ATTRIBUTES];
    printf("  %s:", place);
    print_range(block, offset);
    printf("\n    singly:");
    for (size_t i = 0; i < ATTRIBUTES; i++) {
        unsigned long long value = UNTOUCHED;
        CUresult result = CU(cuPointerGetAttribute)(&value, attributes[i], block + offset);
        if (result == CUDA_SUCCESS)
            print_value(value, block);
        else
            printf(" error-%d", result);
        values[i] = UNTOUCHED;
        outputs[i] = &values[i];
    }
    printf("\n    together %d:",
           CU(cuPointerGetAttributes)(ATTRIBUTES, attributes, outputs, block + offset));
    for (size_t i = 0; i < ATTRIBUTES; i++)
        print_value(values[i], block);
    printf("\n");
}

static void *allocate_default_pinned(size_t size)
{
    return allocate_pinned(size, 0);
}

static void free_pinned(void *block)
{
    OK(cudaFreeHost(block));
}

/* Each block has a live neighbour before it, so that it is not its segment's first. */
static void describe_lives(void *(*take)(size_t), void (*give_back)(void *))
{
    const size_t sizes[] = {1000, MIB + 1, 3 * MIB + 100};
    give_back(take(16 * MIB));
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        take(sizes[i]);
        void *block = take(sizes[i]);
        printf("%zu bytes\n", sizes[i]);
        describe("first byte", block, 0);
        describe("last byte", block, sizes[i] - 1);
        describe("past the end", block, sizes[i]);
        give_back(block);
        describe("freed", block, 0);
    }
}

SCENARIO(device_pointers, COMPARED)
{
    describe_lives(allocate, free_block);
}

SCENARIO(pinned_pointers, COMPARED)
{
    allocate(100);
    describe_lives(allocate_default_pinned, free_pinned);
}

static unsigned long long attribute_of(void *address, CUpointer_attribute attribute)
{
    unsigned long long value = 0;
    OK(CU(cuPointerGetAttribute)(&value, attribute, (CUdeviceptr)address));
    return value;
}

SCENARIO(buffer_ids, COMPARED)
{
    enum {
        BLOCKS = 90
    };
    unsigned long long ids[BLOCKS];
    int repeats = 0;
    int changes = 0;
    for (size_t i = 0; i < BLOCKS; i++) {
        size_t size = i % 2 ? 4 * MIB : 1000;
        CUdeviceptr block = 0;
        if (i % 3 == 2)
            OK(CU(cuMemAllocManaged)(&block, size, CU_MEM_ATTACH_GLOBAL));
        else
            block = (CUdeviceptr)(i % 3 ? allocate_pinned(size, 0) : allocate(size));
        ids[i] = attribute_of((void *)block, ATTRIBUTE(BUFFER_ID));
        changes += ids[i] != attribute_of((void *)(block + size - 1), ATTRIBUTE(BUFFER_ID));
        for (size_t earlier = 0; earlier < i; earlier++)
            repeats += ids[earlier] == ids[i];
        if (i % 5)
            OK(i % 3 == 1 ? cudaFreeHost((void *)block) : cudaFree((void *)block));
    }
    printf("%d ids repeat, %d change within their block\n", repeats, changes);
}

static void print_sync_flags(const char *moment, void *const blocks[2])
{
    printf("  %s: %llu %llu\n", moment, attribute_of(blocks[0], ATTRIBUTE(SYNC_MEMOPS)),
           attribute_of(blocks[1], ATTRIBUTE(SYNC_MEMOPS)));
}

static void set_sync_flag(void *block, unsigned on)
{
    OK(CU(cuPointerSetAttribute)(&on, ATTRIBUTE(SYNC_MEMOPS), (CUdeviceptr)block));
}

SCENARIO(sync_memops, COMPARED)
{
    free_block(allocate(16 * MIB));
    for (size_t size = 4 * KIB; size <= 4 * MIB; size *= 1024) {
        void *blocks[] = {allocate(size), allocate(size)};
        printf("two blocks of %zu bytes\n", size);
        print_sync_flags("new", blocks);
        set_sync_flag(blocks[1], true);
        print_sync_flags("second set", blocks);
        set_sync_flag(blocks[0], false);
        print_sync_flags("first cleared", blocks);
        free_block(blocks[1]);
        blocks[1] = allocate(size);
        print_sync_flags("second replaced", blocks);
    }
}
