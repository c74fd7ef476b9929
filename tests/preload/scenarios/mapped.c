/* GPUPOOL_SEGMENTS=mapped: blocks that are split and merged freely, and yet strand nothing. */
#include "mapped.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "allocators.h"
#include "partner.h"

SCENARIO(mapped_blocks_are_split_and_merged_across_handles, POOLED_ONLY)
{
    map_segments();
    char *first = allocate(300 * MIB);
    char *second = allocate(700 * MIB);
    EXPECT(second, first + 300 * MIB);
    free_block(first);
    free_block(second);
    EXPECT(allocate(3 * MIB), first);
    EXPECT(allocate(996 * MIB), first + 4 * MIB);
    OK(cudaMemset(first + 4 * MIB, 0, 1));
    OK(cudaMemset(first + 1000 * MIB - 1, 0, 1));
}

/* Under this limit a handle has 16 MiB, so each survivor keeps one. */
static struct survivors leave_survivors_under_a_limit(void)
{
    setenv("GPUPOOL_LIMIT", "2G", 1);
    map_segments();
    return leave_survivors(16 * MIB);
}

SCENARIO(handles_are_cut_for_the_last_page_under_a_limit, POOLED_ONLY)
{
    struct survivors survivors = leave_survivors_under_a_limit();
    EXPECT(free_on_card(), 2 * GIB - SURVIVORS * SURVIVOR);
    allocate(free_on_card());
    expect_whole(survivors);
}

SCENARIO(handles_are_cut_for_the_other_allocators, POOLED_ONLY | WHOLE_CARD)
{
    for (enum allocator allocator = MANAGED; allocator < ALLOCATORS; allocator++) {
        union memory memory;
        struct survivors survivors = leave_survivors_under_a_limit();
        allocate(2 * GIB - 16 * MIB * SURVIVORS);
        OK(take(allocator, &memory));
        expect_whole(survivors);
        OK(give_back(allocator, memory));
        OK(cudaDeviceSynchronize());
        OK(cudaDeviceReset());
    }
}

SCENARIO(handles_are_cut_on_a_card_that_is_full, POOLED_ONLY | WHOLE_CARD)
{
    map_segments();
    setenv("GPUPOOL_HEADROOM", "0", 1);
    struct partner hog = partner_start(WITHOUT_GPUPOOL);
    struct survivors survivors = leave_survivors(32 * MIB);
    for (size_t size = GIB; size >= 2 * MIB; size /= 2)
        while (partner_allocate(hog, size) == cudaSuccess)
            continue;
    allocate(24 * MIB * SURVIVORS);
    expect_whole(survivors);
    partner_finish(hog);
}

SCENARIO(handles_are_cut_for_a_neighbour, POOLED_ONLY | WHOLE_CARD)
{
    map_segments();
    setenv("GPUPOOL_HEADROOM", "0", 1);
    struct partner watcher = partner_start(WITHOUT_GPUPOOL);
    struct partner neighbour = partner_start(LIKE_THE_SCENARIO);
    OK(partner_allocate(neighbour, 1));
    struct survivors survivors = leave_survivors(32 * MIB);
    OK(partner_allocate(neighbour, partner_free_on_card(watcher) + 24 * MIB * SURVIVORS));
    expect_whole(survivors);
    partner_finish(neighbour);
    partner_finish(watcher);
}

static atomic_bool writers_end;
static atomic_uint writers_begun;

/* A write that met a cut would be lost, or fail. */
static void write_and_read_back(void *block)
{
    cudaStream_t stream = new_stream();
    struct kernels kernels = load_kernels();
    for (unsigned word = 1; !writers_end; word++) {
        unsigned type = 0;
        if (word % 2)
            fill_after(kernels, stream, block, word % 255 * 0x01010101U, 500);
        else
            OK(cudaMemset(block, (int)(word % 255), FILLED_WORDS * sizeof word));
        OK(cudaDeviceSynchronize());
        OK(CU(cuPointerGetAttribute)(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)block));
        EXPECT(type, CU_MEMORYTYPE_DEVICE);
        expect_filled(block, word % 255 * 0x01010101U);
        writers_begun += word == 1;
    }
}

SCENARIO(cuts_race_threads_that_use_the_blocks, POOLED_ONLY)
{
    for (unsigned round = 0; round < 2; round++) {
        struct survivors survivors = leave_survivors_under_a_limit();
        writers_end = false;
        pthread_t threads[] = {start_thread(write_and_read_back, survivors.of[1]),
                               start_thread(write_and_read_back, survivors.of[SURVIVORS - 2])};
        EVENTUALLY(writers_begun == 2 * (round + 1));
        allocate(2 * GIB - SURVIVORS * SURVIVOR);
        writers_end = true;
        for (size_t i = 0; i < 2; i++)
            OK(pthread_join(threads[i], NULL));
        OK(cudaDeviceReset());
    }
}

static struct kernels late_kernels;

static void launch_a_little_later(void *stream)
{
    clock_sleep(10 * MILLISECOND);
    fill_after(late_kernels, stream, NULL, 0, 0);
}

SCENARIO(a_cut_waits_for_queued_kernels_though_the_program_launches_on, POOLED_ONLY)
{
    struct survivors survivors = leave_survivors_under_a_limit();
    cudaStream_t stream = new_stream();
    late_kernels = load_kernels();
    for (size_t i = 0; i < SURVIVORS; i++)
        fill_slowly(late_kernels, stream, survivors.of[i], 7);
    pthread_t launcher = start_thread(launch_a_little_later, stream);
    allocate(2 * GIB - SURVIVORS * SURVIVOR);
    OK(pthread_join(launcher, NULL));
    for (size_t i = 0; i < SURVIVORS; i++)
        expect_filled(survivors.of[i], 7);
}

SCENARIO(idle_handles_go_back_beside_a_kernel_and_all_go_with_a_reset, POOLED_ONLY | WHOLE_CARD)
{
    setenv("GPUPOOL_SEGMENTS", "mapped", 1);
    setenv("GPUPOOL_IDLE_RELEASE", "50ms", 1);
    struct partner watcher = partner_start(WITHOUT_GPUPOOL);
    struct kernels kernels = load_kernels();
    cudaStream_t stream = new_stream();
    size_t at_first = partner_free_on_card(watcher);
    free_block(allocate(2 * GIB));
    fill_behind_gate(kernels, stream, allocate(4 * MIB), 1);
    EVENTUALLY(partner_free_on_card(watcher) > at_first - GIB);
    EXPECT(cudaStreamQuery(stream), cudaErrorNotReady);
    open_gate(kernels);
    allocate(2 * GIB);
    OK(cudaDeviceReset());
    EXPECT(partner_free_on_card(watcher) >= at_first, true);
    OK(cudaMemset(allocate(GIB), 0, 1));
    partner_finish(watcher);
}

SCENARIO(a_handle_does_not_go_back_under_a_deferred_frees_kernel, POOLED_ONLY)
{
    union memory memory;
    setenv("GPUPOOL_LIMIT", "100M", 1);
    map_segments();
    defer_frees();
    struct kernels kernels = load_kernels();
    cudaStream_t stream = new_stream();
    char *block = allocate(100 * MIB);
    fill_slowly(kernels, stream, block + 90 * MIB, 1);
    free_block(block);
    EXPECT(allocate(4 * MIB), block);
    OK(take(CREATED, &memory));
    OK(cudaStreamQuery(stream));
}

SCENARIO(a_mapped_block_is_not_exported_nor_its_handle_given_out, POOLED_ONLY)
{
    cudaIpcMemHandle_t exported;
    CUmemGenericAllocationHandle handle;
    map_segments();
    void *block = allocate(4 * MIB);
    EXPECT(cudaIpcGetMemHandle(&exported, block), cudaErrorNotSupported);
    EXPECT(CU(cuMemRetainAllocationHandle)(&handle, block), CUDA_ERROR_INVALID_VALUE);
    OK(cudaIpcGetMemHandle(&exported, allocate(2 * MIB)));

    OK(CU(cuCtxSetFlags)(ABI_CTX_SYNC_MEMOPS));
    OK(cudaIpcGetMemHandle(&exported, allocate(4 * MIB)));
}
