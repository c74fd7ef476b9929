/* GPUPOOL_FREE=deferred: a free returns at once, and the block's next owner never notices. */
#include <stdlib.h>

#include "scenario.h"

/* As much as a mapped pool grows by, so that there too the next block is the same one. */
#define BLOCK (32 * MIB)

enum {
    STALE = 1,
    FRESH = 0x02020202
};

static struct kernels kernels;
static cudaStream_t first_stream;

static void start_deferring(void)
{
    defer_frees();
    keep_the_cache();
    kernels = load_kernels();
    first_stream = new_stream();
}

static void *free_under_a_slow_write(void *block)
{
    fill_slowly(kernels, first_stream, block, STALE);
    free_block(block);
    return block;
}

static void *reuse_under_a_slow_write(void)
{
    void *block = free_under_a_slow_write(allocate(BLOCK));
    EXPECT(allocate(BLOCK), block);
    return block;
}

static void expect_fresh_at_last(void *block)
{
    OK(cudaDeviceSynchronize());
    expect_filled(block, FRESH);
}

SCENARIO(deferred_free_and_reuse_do_not_wait, POOLED_ONLY)
{
    start_deferring();
    void *block = allocate(BLOCK);
    fill_behind_gate(kernels, first_stream, block, STALE);
    for (int i = 0; i < 100; i++) {
        free_block(block);
        EXPECT(cudaFree(block), cudaErrorInvalidValue);
        EXPECT(allocate(BLOCK), block);
    }
    EXPECT(cudaStreamQuery(first_stream), cudaErrorNotReady);
    open_gate(kernels);
}

static void fill_on_own_stream(void *block)
{
    fill_after(kernels, cudaStreamPerThread, block, FRESH, 0);
    OK(cudaStreamSynchronize(cudaStreamPerThread));
}

SCENARIO(deferred_reuse_is_ordered_on_every_kind_of_stream, POOLED_ONLY)
{
    start_deferring();
    cudaStream_t older = new_stream();
    for (int way = 0; way < 5; way++) {
        void *block = reuse_under_a_slow_write();
        const cudaStream_t streams[] = {NULL, older, new_stream()};
        if (way < 3)
            fill_after(kernels, streams[way], block, FRESH, 0);
        else if (way == 3)
            run_on_another_thread(fill_on_own_stream, block);
        else
            OK(cudaMemset(block, FRESH & 0xFF, FILLED_WORDS * sizeof(unsigned)));
        expect_fresh_at_last(block);
    }
}

#if CUDA_VERSION >= 12040
SCENARIO(deferred_reuse_counts_a_green_context_as_a_second_one, POOLED_ONLY)
{
    start_deferring();
    void *block = reuse_under_a_slow_write();
    CUgreenCtx green = new_green_context();
    OK(cudaStreamQuery(first_stream));

    fill_behind_gate(kernels, first_stream, block, STALE);
    free_block(block);
    EXPECT(allocate(BLOCK) == block, false);
    open_gate(kernels);
    OK(CU(cuGreenCtxDestroy)(green));
    EXPECT(allocate(BLOCK), block);
    reuse_under_a_slow_write();
}
#endif

/* The later kernel stands for a collective, which ends only after a launch that is yet to come. */
SCENARIO(deferred_reuse_does_not_wait_for_work_queued_after_the_free, POOLED_ONLY)
{
    start_deferring();
    cudaStream_t stuck = new_stream();
    cudaStream_t moving = new_stream();
    void *block = free_under_a_slow_write(allocate(BLOCK));
    fill_behind_gate(kernels, stuck, NULL, 0);
    EXPECT(allocate(BLOCK), block);
    fill_after(kernels, moving, block, FRESH, 0);
    OK(cudaStreamSynchronize(moving));
    EXPECT(cudaStreamQuery(stuck), cudaErrorNotReady);
    open_gate(kernels);
    expect_fresh_at_last(block);
}

SCENARIO(deferred_blocks_are_reused_in_a_capture_only_once_they_are_done, POOLED_ONLY)
{
    start_deferring();
    cudaStream_t captured = new_stream();
    void *block = allocate(BLOCK);
    fill_behind_gate(kernels, first_stream, block, STALE);
    free_block(block);
    OK(cudaStreamBeginCapture(captured, cudaStreamCaptureModeRelaxed));
    EXPECT(allocate(BLOCK) == block, false);
    open_gate(kernels);
    OK(cudaStreamSynchronize(first_stream));
    EVENTUALLY(allocate(BLOCK) == block);
    OK(end_capture(captured));
}

static CUevent new_untimed_event(void)
{
    CUevent event = NULL;
    OK(CU(cuEventCreate)(&event, CU_EVENT_DISABLE_TIMING));
    return event;
}

SCENARIO(deferred_reuse_leaves_a_later_capture_alone, POOLED_ONLY)
{
    start_deferring();
    CUevent event = new_untimed_event();
    cudaStream_t captured = new_stream();
    void *block = reuse_under_a_slow_write();
    OK(cudaStreamBeginCapture(captured, cudaStreamCaptureModeGlobal));
    fill_after(kernels, captured, block, FRESH, 0);
    OK(CU(cuEventRecord)(event, captured));
    OK(CU(cuEventRecordWithFlags)(event, captured, CU_EVENT_RECORD_EXTERNAL));
    OK(end_capture(captured));
}

SCENARIO(deferred_reuse_holds_back_no_event_of_a_synchronised_stream, POOLED_ONLY)
{
    start_deferring();
    CUevent event = new_untimed_event();
    cudaStream_t idle = new_stream();
    for (int way = 0; way < 4; way++) {
        reuse_under_a_slow_write();
        if (way == 0)
            OK(CU(cuEventRecord)(event, idle));
        else if (way == 1)
            OK(CU(cuEventRecordWithFlags)(event, idle, 0));
        else if (way == 2)
            OK(CU(cuEventRecord_ptsz)(event, NULL));
        else
            OK(CU(cuEventRecordWithFlags_ptsz)(event, NULL, 0));
        OK(cudaStreamSynchronize(way < 2 ? idle : cudaStreamPerThread));
        OK(CU(cuEventQuery)(event));
    }
}

SCENARIO(deferred_reuse_holds_back_no_free_of_a_synchronised_stream, POOLED_ONLY)
{
    setenv("GPUPOOL_LIMIT", "100M", 1);
    start_deferring();
    cudaStream_t idle = new_stream();
    OK(cudaFreeAsync(reuse_under_a_slow_write(), idle));
    OK(cudaStreamSynchronize(idle));
    EXPECT(free_on_card(), 100 * MIB);
}

static void export_block(void *block)
{
    cudaIpcMemHandle_t handle;
    OK(cudaIpcGetMemHandle(&handle, block));
}

static void announce_to_a_network_card(void *block)
{
    const unsigned on = 1;
    OK(CU(cuPointerSetAttribute)(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, (CUdeviceptr)block));
}

SCENARIO(deferred_frees_wait_where_another_party_is_involved, POOLED_ONLY | ORDINARY_SEGMENTS)
{
    start_deferring();
    void (*const shares[])(void *) = {announce_to_a_network_card, export_block};
    for (size_t i = 0; i < 2; i++) {
        void *block = reuse_under_a_slow_write();
        shares[i](block);
        OK(cudaStreamQuery(first_stream));
        free_under_a_slow_write(block);
        OK(cudaStreamQuery(first_stream));
    }
    void *pinned = allocate_pinned(4 * KIB, 0);
    fill_slowly(kernels, first_stream, pinned, STALE);
    OK(cudaFreeHost(pinned));
    OK(cudaStreamQuery(first_stream));
}

SCENARIO(deferred_reuse_beside_a_second_context_needs_the_work_to_be_done, POOLED_ONLY)
{
    start_deferring();
    void *block = reuse_under_a_slow_write();
    CUcontext second = new_context();
    OK(CU(cuCtxPopCurrent_v2)(&second));
    OK(cudaStreamQuery(first_stream));

    fill_behind_gate(kernels, first_stream, block, STALE);
    free_block(block);
    EXPECT(allocate(BLOCK) == block, false);
    EXPECT(cudaStreamQuery(first_stream), cudaErrorNotReady);
    open_gate(kernels);
    OK(cudaStreamSynchronize(first_stream));
    EVENTUALLY(allocate(BLOCK) == block);

    OK(CU(cuCtxDestroy_v2)(second));
    reuse_under_a_slow_write();
}

SCENARIO(deferred_blocks_count_as_free_and_are_given_up_before_a_failure, POOLED_ONLY)
{
    setenv("GPUPOOL_LIMIT", "100M", 1);
    start_deferring();
    for (size_t contexts = 1; contexts <= 2; contexts++) {
        free_under_a_slow_write(allocate(60 * MIB));
        EXPECT(free_on_card(), 100 * MIB);
        free_under_a_slow_write(allocate(70 * MIB));
        free_block(allocate(80 * MIB));
        CUcontext another = new_context();
        OK(CU(cuCtxPopCurrent_v2)(&another));
    }
}

SCENARIO(deferred_blocks_go_with_their_context, POOLED_ONLY)
{
    start_deferring();
    free_under_a_slow_write(allocate(BLOCK));
    OK(cudaDeviceReset());
    start_deferring();
    reuse_under_a_slow_write();
}

SCENARIO(deferred_frees_wait_once_the_context_has_sync_memops, BARE_AND_POOLED)
{
    unsetenv("GPUPOOL_INITIAL"); /* so that the second block is the first again */
    defer_frees();
    kernels = load_kernels();
    cudaStream_t stream = new_stream();
    for (int round = 0; round < 2; round++) {
        void *block = allocate(BLOCK);
        fill_slowly(kernels, stream, block, 1);
        free_block(block);
        allocate(BLOCK);
        /* Which itself waits for the earlier occupants of reused blocks. */
        if (round == 0)
            OK(CU(cuCtxSetFlags)(ABI_CTX_SYNC_MEMOPS));
        OK(cudaStreamQuery(stream));
    }
}
