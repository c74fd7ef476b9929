/* GPUPOOL_LIMIT, for each way of taking device memory. */
#include <stdlib.h>

#include "allocators.h"
#include "partner.h"

#define LIMIT (100 * MIB)

static void start_under_the_limit(void)
{
    setenv("GPUPOOL_LIMIT", "100M", 1);
    keep_the_cache();
    free_block(allocate(TAKEN));
}

SCENARIO(the_limit_counts_each_allocator_and_not_the_cache, POOLED_ONLY)
{
    start_under_the_limit();
    for (enum allocator holder = 0; holder < ALLOCATORS; holder++) {
        union memory held;
        union memory refused;
        OK(take(holder, &held));
        EXPECT(free_on_card(), LIMIT - TAKEN);
        for (enum allocator other = 0; other < ALLOCATORS; other++)
            EXPECT(take(other, &refused), CUDA_ERROR_OUT_OF_MEMORY);
        OK(give_back(holder, held));
        OK(cudaDeviceSynchronize());
        EXPECT(free_on_card(), LIMIT);
        free_block(allocate(LIMIT));
    }
}

SCENARIO(created_memory_counts_until_its_last_handle_and_mapping_go, POOLED_ONLY)
{
    union memory created;
    CUdeviceptr range;
    start_under_the_limit();
    OK(take(CREATED, &created));
    OK(CU(cuMemAddressReserve)(&range, 2 * TAKEN, 0, 0, 0));
    OK(CU(cuMemMap)(range, TAKEN, 0, created.handle, 0));
    OK(CU(cuMemMap)(range + TAKEN, TAKEN, 0, created.handle, 0));
    OK(CU(cuMemRelease)(created.handle));
    EXPECT(free_on_card(), LIMIT - TAKEN);

    OK(CU(cuMemRetainAllocationHandle)(&created.handle, (void *)range));
    OK(CU(cuMemUnmap)(range, 2 * TAKEN));
    EXPECT(free_on_card(), LIMIT - TAKEN);
    OK(CU(cuMemRelease)(created.handle));
    EXPECT(free_on_card(), LIMIT);
}

SCENARIO(what_a_reset_frees_stops_counting, POOLED_ONLY)
{
    const enum allocator allocators[] = {PLAIN, MANAGED, FLAT_ARRAY, MIPMAP};
    union memory memory;
    start_under_the_limit();
    for (size_t i = 0; i < sizeof allocators / sizeof *allocators; i++) {
        OK(take(allocators[i], &memory));
        OK(cudaDeviceReset());
        EXPECT(free_on_card(), LIMIT);
    }
}

SCENARIO(the_limit_is_reported_as_the_size_of_the_card, POOLED_ONLY)
{
    size_t free_bytes = 0;
    size_t total = 0;
    setenv("GPUPOOL_LIMIT", "100M", 1);
    OK(CU(cuInit)(0));
    OK(CU(cuDeviceTotalMem_v2)(&total, 0));
    EXPECT(total, LIMIT);
    allocate(30 * MIB);
    free_block(allocate(20 * MIB));
    OK(cudaMemGetInfo(&free_bytes, &total));
    EXPECT(total, LIMIT);
    EXPECT(free_bytes, 70 * MIB);
    allocate(free_bytes);
    EXPECT(free_on_card(), 0);
}

SCENARIO(under_a_limit_no_more_is_free_than_the_card_can_give, POOLED_ONLY | WHOLE_CARD)
{
    setenv("GPUPOOL_LIMIT", "50%", 1);
    struct partner hog = partner_start(WITHOUT_GPUPOOL);
    OK(cudaFree(NULL));
    OK(partner_allocate(hog, partner_free_on_card(hog) - 200 * MIB));
    EXPECT(free_on_card() <= 200 * MIB, true);
    allocate(free_on_card() / 10 * 9);
    partner_finish(hog);
}

SCENARIO(a_finished_free_counts_however_many_are_queued_elsewhere, POOLED_ONLY)
{
    setenv("GPUPOOL_LIMIT", "200M", 1);
    keep_the_cache();
    struct kernels kernels = load_kernels();
    cudaStream_t stuck = new_stream();
    cudaStream_t idle = new_stream();
    void *blocks[21];
    for (size_t i = 0; i <= 20; i++)
        blocks[i] = allocate(4 * MIB);
    fill_behind_gate(kernels, stuck, NULL, 0);
    for (size_t i = 0; i <= 20; i++)
        OK(cudaFreeAsync(blocks[i], i < 20 ? stuck : idle));
    OK(cudaStreamSynchronize(idle));
    EXPECT(free_on_card(), 120 * MIB);
    open_gate(kernels);
}
