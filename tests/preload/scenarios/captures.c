/* Allocation and free while streams are being captured. */
#include <stdatomic.h>

#include "scenario.h"

struct trial {
    bool is_free;
    void *block;
    cudaError_t result;
};

static void try_call(void *argument)
{
    struct trial *trial = argument;
    void *another;
    trial->result = trial->is_free ? cudaFree(trial->block) : cudaMalloc(&another, 4 * MIB);
}

static void expect_rule(enum cudaStreamCaptureMode mode, bool other_thread, bool allowed)
{
    /* A blocking stream, whose capture any stray use of the legacy stream would destroy. */
    cudaStream_t stream;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamDefault));
    for (int is_free = 0; is_free < 2; is_free++) {
        struct trial trial = {is_free, allocate(4 * MIB), cudaSuccess};
        free_block(allocate(4 * MIB)); /* so that a pool could answer without the driver */
        OK(cudaStreamBeginCapture(stream, mode));
        if (other_thread)
            run_on_another_thread(try_call, &trial);
        else
            try_call(&trial);
        EXPECT(trial.result, allowed ? cudaSuccess : cudaErrorStreamCaptureUnsupported);
        EXPECT(end_capture(stream), allowed ? cudaSuccess : cudaErrorStreamCaptureInvalidated);
        if (!(is_free && allowed))
            free_block(trial.block);
    }
}

SCENARIO(each_capture_mode_on_each_thread, BARE_AND_POOLED)
{
    expect_rule(cudaStreamCaptureModeGlobal, false, false);
    expect_rule(cudaStreamCaptureModeGlobal, true, false);
    expect_rule(cudaStreamCaptureModeThreadLocal, false, false);
    expect_rule(cudaStreamCaptureModeThreadLocal, true, true);
    expect_rule(cudaStreamCaptureModeRelaxed, false, true);
    expect_rule(cudaStreamCaptureModeRelaxed, true, true);
}

SCENARIO(a_relaxed_thread_may_allocate_during_a_global_capture, BARE_AND_POOLED)
{
    cudaStream_t stream = new_stream();
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(CU(cuThreadExchangeStreamCaptureMode)(&mode));
    free_block(allocate(4 * MIB));
    OK(CU(cuThreadExchangeStreamCaptureMode)(&mode));
    EXPECT(mode, CU_STREAM_CAPTURE_MODE_RELAXED);
    OK(end_capture(stream));
}

SCENARIO(free_during_a_capture_waits_for_other_streams, BARE_AND_POOLED)
{
    struct kernels kernels = load_kernels();
    cudaStream_t captured = new_stream();
    cudaStream_t busy = new_stream();
    void *block = allocate(4 * MIB);
    OK(cudaStreamBeginCapture(captured, cudaStreamCaptureModeRelaxed));
    fill_slowly(kernels, busy, block, 1);
    free_block(block);
    OK(cudaStreamQuery(busy));
    OK(end_capture(captured));
}

SCENARIO(the_cache_is_released_during_a_capture, BARE_AND_POOLED | WHOLE_CARD)
{
    cudaStream_t stream = new_stream();
    size_t tenth = free_on_card() / 10;
    free_block(allocate(6 * tenth));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    allocate(7 * tenth);
    OK(end_capture(stream));
}

SCENARIO(every_way_to_begin_a_capture_is_seen, BARE_AND_POOLED)
{
    const CUstreamCaptureMode relaxed = CU_STREAM_CAPTURE_MODE_RELAXED;
    cudaStream_t stream = new_stream();
    CUgraph graph;
    CUstreamCaptureMode thread_mode = relaxed;
    OK(CU(cuThreadExchangeStreamCaptureMode)(&thread_mode));
    for (int way = 0; way < 6; way++) {
        OK(CU(cuGraphCreate)(&graph, 0));
        if (way == 0)
            OK(CU(cuStreamBeginCapture_v2)(stream, relaxed));
        else if (way == 1)
            OK(CU(cuStreamBeginCapture_v2_ptsz)(NULL, relaxed));
        else if (way == 2)
            OK(CU(cuStreamBeginCaptureToGraph)(stream, graph, NULL, NULL, 0, relaxed));
        else if (way == 3)
            OK(CU(cuStreamBeginCaptureToGraph_ptsz)(NULL, graph, NULL, NULL, 0, relaxed));
        else if (way == 4)
            OK(CU(cuStreamBeginCapture)(stream));
        else
            OK(CU(cuStreamBeginCapture_ptsz)(NULL));
        free_block(allocate(4 * MIB));
        OK(CU(cuStreamEndCapture_ptsz)(way % 2 ? NULL : stream, &graph));
    }
}

SCENARIO(other_streams_ends_do_not_close_a_capture, BARE_AND_POOLED)
{
    cudaStream_t captured = new_stream();
    cudaStream_t other = new_stream();
    OK(cudaStreamBeginCapture(captured, cudaStreamCaptureModeRelaxed));
    EXPECT(cudaStreamBeginCapture(captured, cudaStreamCaptureModeRelaxed), cudaErrorIllegalState);
    EXPECT(end_capture(other), cudaErrorIllegalState);
    OK(cudaStreamBeginCapture(other, cudaStreamCaptureModeRelaxed));
    OK(end_capture(other));
    OK(cudaStreamDestroy(other));
    free_block(allocate(4 * MIB));
    OK(end_capture(captured));
}

SCENARIO(async_free_during_a_capture, BARE_AND_POOLED)
{
    cudaStream_t captured = new_stream();
    cudaStream_t other = new_stream();
    cudaStream_t blocking;
    OK(cudaStreamCreateWithFlags(&blocking, cudaStreamDefault));
    void *block = allocate(4 * MIB);

    OK(cudaStreamBeginCapture(captured, cudaStreamCaptureModeGlobal));
    EXPECT(cudaFreeAsync(block, captured), cudaErrorInvalidValue);
    OK(end_capture(captured));

    OK(cudaStreamBeginCapture(captured, cudaStreamCaptureModeGlobal));
    EXPECT(cudaFreeAsync(block, other), cudaErrorStreamCaptureUnsupported);
    EXPECT(cudaFreeAsync(block, captured), cudaErrorStreamCaptureInvalidated);
    EXPECT(end_capture(captured), cudaErrorStreamCaptureInvalidated);

    OK(cudaStreamBeginCapture(blocking, cudaStreamCaptureModeRelaxed));
    EXPECT(cudaFreeAsync(block, NULL), cudaErrorStreamCaptureImplicit);
    EXPECT(end_capture(blocking), cudaErrorStreamCaptureInvalidated);

    OK(cudaStreamBeginCapture(captured, cudaStreamCaptureModeRelaxed));
    OK(cudaFreeAsync(block, other));
    allocate(8 * MIB);
    OK(end_capture(captured));
}

static atomic_bool captures_done;
static atomic_int frees_done;

static void churn(void *unused)
{
    for (; !captures_done; frees_done++)
        free_block(allocate(4 * MIB));
}

SCENARIO(captures_race_frees, BARE_AND_POOLED | WHOLE_CARD)
{
    struct kernels kernels = load_kernels();
    cudaStream_t stream = new_stream();
    pthread_t threads[] = {start_thread(churn, NULL), start_thread(churn, NULL)};
    for (int i = 0; i < 200 || frees_done < 200; i++) {
        OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
        fill_after(kernels, stream, NULL, 0, 0);
        OK(end_capture(stream));
    }
    captures_done = true;
    OK(pthread_join(threads[0], NULL));
    OK(pthread_join(threads[1], NULL));
}
