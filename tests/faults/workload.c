/*
 * Usage: workload TARGET FIRST COUNT
 * Uses every kind of memory while COUNT calls of TARGET fail, from call FIRST. TARGET is "host" or
 * a driver function. Checks that data survives and all memory comes back, and prints some counts.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../preload/scenarios/allocators.h"
#include "../preload/scenarios/buffers.h"
#include "../random.h"
#include "host_allocator.h"

enum {
    STEPS = 120,
    SLOTS = 12
};

static struct slot {
    void *block;
    bool pinned;
    int byte;
} slots[SLOTS];

static int refusals;

static bool succeeded(unsigned result)
{
    refusals += result != cudaSuccess;
    EXPECT(result == cudaSuccess || result == cudaErrorMemoryAllocation, true);
    return result == cudaSuccess;
}

static void fill(struct slot *slot, uint64_t *state)
{
    size_t size = FILLED_WORDS * sizeof(unsigned) + random_size(state, 15) * 512;
    size_t seen_size = 0;
    cudaIpcMemHandle_t handle;
    *slot = (struct slot){.pinned = random_below(state, 4) == 0, .byte = (int)(slot - slots) + 1};
    bool exported = random_below(state, 6) == 0 && !slot->pinned && !getenv("GPUPOOL_SEGMENTS");
    if (!succeeded(slot->pinned ? cudaHostAlloc(&slot->block, size, size % 3 & 1)
                                : cudaMalloc(&slot->block, size)))
        return;
    OK(cudaMemset(slot->block, slot->byte, FILLED_WORDS * sizeof(unsigned)));
    OK(CU(cuMemGetAddressRange_v2)(NULL, &seen_size, (CUdeviceptr)slot->block));
    EXPECT(seen_size, size);
    /* It is refused where the samples that confirm the handle's layout cannot be had. */
    cudaError_t result = exported ? cudaIpcGetMemHandle(&handle, slot->block) : cudaSuccess;
    succeeded(result == cudaErrorNotSupported ? cudaErrorMemoryAllocation : result);
}

static void empty(struct slot *slot, bool on_stream)
{
    if (!slot->block)
        return;
    expect_filled(slot->block, 0x01010101U * (unsigned)slot->byte);
    if (slot->pinned)
        OK(cudaFreeHost(slot->block));
    else
        OK(on_stream ? cudaFreeAsync(slot->block, NULL) : cudaFree(slot->block));
    slot->block = NULL;
}

/* Handles with their mappings, from the driver and from the cache. */
static void map_buffers(void)
{
    for (int round = 1; round <= 3; round++) {
        struct buffer buffer = take_buffer(4 * MIB);
        OK(cudaMemset((void *)buffer.address, round, FILLED_WORDS * sizeof(unsigned)));
        expect_filled((void *)buffer.address, 0x01010101U * (unsigned)round);
        give_back_buffer(buffer);
    }
}

static void work(void)
{
    uint64_t state = 1;
    for (int step = 0; step < STEPS; step++) {
        struct slot *slot = &slots[random_below(&state, SLOTS)];
        empty(slot, random_below(&state, 4) == 0);
        fill(slot, &state);
        union memory memory;
        enum allocator allocator = step / 10 % ALLOCATORS;
        if (step % 10 == 0 && succeeded(take(allocator, &memory)))
            OK(give_back(allocator, memory));
    }
    map_buffers();
    cudaStream_t stream = new_stream();
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    empty(&slots[0], false);
    OK(end_capture(stream));
    for (size_t i = 0; i < SLOTS; i++)
        empty(&slots[i], false);
}

/* A hopeless request makes each pool give up its cache, and a reset would hide a lost segment. */
static void expect_all_memory_back(size_t free_at_first)
{
    void *block;
    size_t free_bytes = 0;
    size_t total = 0;
    OK(cudaDeviceSynchronize());
    EXPECT(cudaMalloc(&block, 4096 * GIB), cudaErrorMemoryAllocation);
    EXPECT(cudaMallocHost(&block, 4096 * GIB), cudaErrorMemoryAllocation);
    EXPECT(sim_free_bytes(0), free_at_first);
    EXPECT(sim_pinned_bytes(), 0);
    OK(cudaMemGetInfo(&free_bytes, &total));
    EXPECT(free_bytes, total);
}

static struct host_allocator *host;

/* Registered first, so that it runs once the background thread has ended. */
static void print_unfreed(void)
{
    printf("unfreed %ld\n", (long)host->unfreed);
}

int main(int argc, char **argv)
{
    EXPECT(argc, 4);
    host = dlsym(RTLD_DEFAULT, "host_allocator");
    OK(atexit(print_unfreed));
    bool on_host = strcmp(argv[1], "host") == 0;
    long first = strtol(argv[2], NULL, 10);
    long count = strtol(argv[3], NULL, 10);
    host->fail_from = first;
    host->fail_until = on_host ? first + count : first;
    sim_fail(argv[1], (unsigned)first, (unsigned)count, CUDA_ERROR_OUT_OF_MEMORY);

    OK(cudaFree(NULL));
    size_t free_at_first = sim_free_bytes(0);
    work();
    printf("calls %ld\n", on_host ? host->calls : (long)sim_calls(argv[1]));
    printf("refusals %d\n", refusals);

    host->fail_until = 0;
    sim_fail(argv[1], 0, 0, CUDA_SUCCESS);
    expect_all_memory_back(free_at_first);
    OK(cudaDeviceReset());
    return 0;
}
