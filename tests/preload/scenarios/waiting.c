/* What a free waits for, and what it does not. */
#include <stdlib.h>

#include "scenario.h"

SCENARIO(free_waits_for_every_kind_of_stream, BARE_AND_POOLED | WAITING_FREES)
{
    struct kernels kernels = load_kernels();
    cudaStream_t streams[] = {NULL, cudaStreamPerThread, new_stream()};
    cudaStream_t next_user = new_stream();
    for (size_t i = 0; i < 6; i++) {
        size_t size = i < 3 ? 256 : 4 * MIB;
        void *block = allocate(size);
        fill_slowly(kernels, streams[i % 3], block, 1);
        free_block(block);
        OK(cudaStreamQuery(streams[i % 3]));

        block = allocate(size);
        fill_after(kernels, next_user, block, 2, 0);
        OK(cudaDeviceSynchronize());
        expect_filled(block, 2);
        free_block(block);
    }
}

SCENARIO(allocation_and_null_free_do_not_wait, BARE_AND_POOLED)
{
    struct kernels kernels = load_kernels();
    cudaStream_t stream = new_stream();
    /* Each is too large for those before it, so the cache is now at its cap. */
    for (size_t size = 100 * MIB; size < 200 * MIB; size += 20 * MIB)
        free_block(allocate(size));
    fill_behind_gate(kernels, stream, NULL, 0);
    allocate(100);
    allocate(200 * MIB);
    OK(cudaFree(NULL));
    EXPECT(cudaStreamQuery(stream), cudaErrorNotReady);
    open_gate(kernels);
}

SCENARIO(free_from_another_thread_waits, BARE_AND_POOLED | WAITING_FREES)
{
    struct kernels kernels = load_kernels();
    void *block = allocate(4 * MIB);
    fill_slowly(kernels, cudaStreamPerThread, block, 1);
    run_on_another_thread(free_block, block);
    OK(cudaStreamQuery(cudaStreamPerThread));
}

SCENARIO(free_waits_for_the_blocks_context_and_not_the_callers, BARE_AND_POOLED | WAITING_FREES)
{
    struct kernels owners_kernels = load_kernels();
    cudaStream_t owners_stream = new_stream();
    void *blocks[] = {allocate(4 * MIB), allocate(4 * MIB)};
    CUcontext caller = new_context();
    struct kernels callers_kernels = load_kernels();
    cudaStream_t callers_stream = new_stream();

    fill_slowly(owners_kernels, owners_stream, blocks[0], 1);
    free_block(blocks[0]);
    OK(cudaStreamQuery(owners_stream));
    EXPECT(current_context(), caller);

    fill_behind_gate(callers_kernels, callers_stream, NULL, 0);
    free_block(blocks[1]);
    EXPECT(cudaStreamQuery(callers_stream), cudaErrorNotReady);
    open_gate(callers_kernels);
}

SCENARIO(async_free_neither_waits_nor_lets_the_block_be_reused_early, BARE_AND_POOLED)
{
    struct kernels kernels = load_kernels();
    cudaStream_t streams[] = {NULL, cudaStreamPerThread, new_stream()};
    for (size_t i = 0; i < 3; i++) {
        void *block = allocate(4 * MIB);
        fill_behind_gate(kernels, streams[i], block, 1);
        OK(cudaFreeAsync(block, streams[i]));
        EXPECT(allocate(4 * MIB) == block, false);
        EXPECT(cudaStreamQuery(streams[i]), cudaErrorNotReady);
        open_gate(kernels);
        OK(cudaStreamSynchronize(streams[i]));
        EXPECT(cudaFree(block), cudaErrorInvalidValue);
    }
}

SCENARIO(async_free_on_stream_zero_follows_the_per_thread_variant, BARE_AND_POOLED)
{
    struct kernels kernels = load_kernels();
    void *block = allocate(4 * MIB);
    fill_behind_gate(kernels, cudaStreamPerThread, block, 1);
    OK(CU(cuMemFreeAsync_ptsz)((CUdeviceptr)block, NULL));
    EXPECT(allocate(4 * MIB) == block, false);
    open_gate(kernels);
}

SCENARIO(async_freed_memory_serves_a_larger_request, BARE_AND_POOLED | WHOLE_CARD)
{
    cudaStream_t stream = new_stream();
    size_t tenth = free_on_card() / 10;
    OK(cudaFreeAsync(allocate(6 * tenth), stream));
    OK(cudaStreamSynchronize(stream));
    allocate(8 * tenth);
}

SCENARIO(an_async_freed_block_is_reused_once_its_stream_is_done, POOLED_ONLY)
{
    struct kernels kernels = load_kernels();
    cudaStream_t stuck = new_stream();
    cudaStream_t moving = new_stream();
    void *early = allocate(4 * MIB);
    void *late = allocate(4 * MIB);
    fill_behind_gate(kernels, stuck, early, 1);
    OK(cudaFreeAsync(early, stuck));
    OK(cudaFreeAsync(late, moving));
    EXPECT(cudaFreeAsync(early, stuck), cudaErrorInvalidValue);
    EXPECT(cudaFree(early), cudaErrorInvalidValue);
    OK(cudaStreamSynchronize(moving));
    EXPECT(allocate(4 * MIB), late);
    open_gate(kernels);
    OK(cudaStreamSynchronize(stuck));
    EXPECT(allocate(4 * MIB), early);
}

SCENARIO(pending_frees_are_finished_before_a_failure, POOLED_ONLY)
{
    setenv("GPUPOOL_LIMIT", "100M", 1);
    struct kernels kernels = load_kernels();
    cudaStream_t stream = new_stream();
    void *block = allocate(60 * MIB);
    fill_slowly(kernels, stream, block, 1);
    OK(cudaFreeAsync(block, stream));
    allocate(70 * MIB);
    OK(cudaStreamQuery(stream));
}

SCENARIO(an_async_free_outlives_its_streams_context, POOLED_ONLY)
{
    keep_the_cache();
    void *block = allocate(4 * MIB);
    CUcontext other = new_context();
    OK(cudaFreeAsync(block, new_stream()));
    OK(CU(cuCtxDestroy_v2)(other));

    /* A successor, which must not be taken for the stream's context. */
    other = new_context();
    allocate(100);
    OK(CU(cuCtxPopCurrent_v2)(&other));
    EXPECT(allocate(4 * MIB), block);
}
