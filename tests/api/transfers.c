/* The transferer, on any driver. */
#include <stdlib.h>

#include "../preload/scenarios/staging.h"
#include "api.h"

#define BYTES (FILLED_WORDS * sizeof(unsigned))

static void copy_and_record(gpupool_transfer *transfer, gpupool_direction direction, void *to,
                            const void *from, size_t size)
{
    OK(gpupool_transfer_copy(transfer, direction, to, from, size));
    OK(gpupool_transfer_record(transfer, direction));
}

SCENARIO(bytes_go_up_across_and_back_with_either_wait, BARE_AND_POOLED)
{
    setenv("SIM_COPY_MICROSECONDS", "20000", 1);
    gpupool_transfer *transfer = new_transfer(0);
    char *host[] = {take(MIB, GPUPOOL_PINNED), take(MIB, GPUPOOL_PINNED)};
    char *block[] = {take(MIB, 0), take(MIB, 0)};
    for (gpupool_waiting how = GPUPOOL_SPIN; how <= GPUPOOL_BLOCK; how++) {
        memset(host[0], (int)how + 1, MIB);
        copy_and_record(transfer, GPUPOOL_TO_DEVICE, block[0], host[0], MIB);
        copy_and_record(transfer, GPUPOOL_ON_DEVICE, block[1], block[0], MIB);
        OK(gpupool_transfer_wait(transfer, GPUPOOL_ON_DEVICE, how));
        OK(gpupool_transfer_query(transfer, GPUPOOL_TO_DEVICE));
        copy_and_record(transfer, GPUPOOL_TO_HOST, host[1], block[1], MIB);
        OK(gpupool_transfer_wait(transfer, GPUPOOL_TO_HOST, how));
        OK(memcmp(host[0], host[1], MIB));
    }
    OK(gpupool_transfer_destroy(transfer));
    EXPECT(current_context(), NULL);
}

SCENARIO(either_stream_follows_the_sync_point_and_the_host_does_not, BARE_AND_POOLED)
{
    struct kernels kernels = load_kernels();
    cudaStream_t compute = new_stream();
    gpupool_transfer *transfer = new_transfer(0);
    unsigned *host = take(BYTES, GPUPOOL_PINNED);
    void *block = take(BYTES, 0);
    void *other = take(BYTES, 0);

    fill_behind_gate(kernels, compute, block, 6);
    OK(gpupool_transfer_mark_compute(transfer, compute));
    OK(gpupool_transfer_follow_compute(transfer, GPUPOOL_TO_HOST));
    copy_and_record(transfer, GPUPOOL_TO_HOST, host, block, BYTES);
    copy_and_record(transfer, GPUPOOL_TO_DEVICE, other, host, BYTES);
    OK(gpupool_transfer_wait(transfer, GPUPOOL_TO_DEVICE, GPUPOOL_BLOCK));
    EXPECT(gpupool_transfer_query(transfer, GPUPOOL_TO_HOST), GPUPOOL_NOT_READY);
    open_gate(kernels);
    OK(gpupool_transfer_wait(transfer, GPUPOOL_TO_HOST, GPUPOOL_SPIN));
    EXPECT(host[FILLED_WORDS - 1], 6);

    fill_behind_gate(kernels, compute, block, 7);
    OK(gpupool_transfer_mark_compute(transfer, compute));
    OK(gpupool_transfer_follow_compute(transfer, GPUPOOL_TO_DEVICE));
    copy_and_record(transfer, GPUPOOL_TO_DEVICE, block, host, BYTES);
    EXPECT(gpupool_transfer_query(transfer, GPUPOOL_TO_DEVICE), GPUPOOL_NOT_READY);
    open_gate(kernels);
    OK(cudaDeviceSynchronize());
    expect_filled(block, 6);
    OK(gpupool_transfer_destroy(transfer));
}

/* The assign stream then waits for the gate. */
static void hold_up(gpupool_transfer *transfer, struct kernels kernels)
{
    cudaStream_t stream = new_stream();
    fill_behind_gate(kernels, stream, NULL, 0);
    OK(gpupool_transfer_mark_compute(transfer, stream));
    OK(gpupool_transfer_follow_compute(transfer, GPUPOOL_TO_DEVICE));
}

SCENARIO(compute_can_wait_for_copies_and_the_host_does_not, BARE_AND_POOLED)
{
    struct kernels kernels = load_kernels();
    cudaStream_t compute = new_stream();
    gpupool_transfer *transfer = new_transfer(0);
    void *host = memset(take(BYTES, GPUPOOL_PINNED), 1, BYTES);
    void *block = take(BYTES, 0);
    hold_up(transfer, kernels);
    copy_and_record(transfer, GPUPOOL_TO_DEVICE, block, host, BYTES);
    OK(gpupool_transfer_hold_compute(transfer, GPUPOOL_TO_DEVICE, compute));
    fill_after(kernels, compute, block, 9, 0);
    EXPECT(cudaStreamQuery(compute), cudaErrorNotReady);
    open_gate(kernels);
    OK(cudaDeviceSynchronize());
    expect_filled(block, 9);
    OK(gpupool_transfer_destroy(transfer));
}

SCENARIO(transferers_share_streams_unless_they_ask_for_their_own, BARE_AND_POOLED)
{
    struct kernels kernels = load_kernels();
    gpupool_transfer *first = new_transfer(0);
    gpupool_transfer *sharing = new_transfer(0);
    gpupool_transfer *apart = new_transfer(GPUPOOL_OWN_STREAMS);
    char *host = take(BYTES, GPUPOOL_PINNED);
    char *block = take(2 * BYTES, 0);
    hold_up(first, kernels);
    OK(gpupool_transfer_destroy(first));
    copy_and_record(sharing, GPUPOOL_TO_DEVICE, block, host, BYTES);
    copy_and_record(apart, GPUPOOL_TO_DEVICE, block + BYTES, host, BYTES);
    OK(gpupool_transfer_wait(apart, GPUPOOL_TO_DEVICE, GPUPOOL_SPIN));
    EXPECT(gpupool_transfer_query(sharing, GPUPOOL_TO_DEVICE), GPUPOOL_NOT_READY);
    open_gate(kernels);
    OK(gpupool_transfer_wait(sharing, GPUPOOL_TO_DEVICE, GPUPOOL_SPIN));
    OK(gpupool_transfer_destroy(sharing));
    OK(gpupool_transfer_destroy(apart));
}

SCENARIO(elapsed_time_runs_from_the_first_copy_and_survives_the_next, BARE_AND_POOLED)
{
    double seconds = 1;
    double again = 0;
    struct kernels kernels = load_kernels();
    gpupool_transfer *transfer = new_transfer(0);
    void *host = take(MIB, GPUPOOL_PINNED);
    void *block = take(MIB, 0);
    EXPECT_FAILURE(gpupool_transfer_elapsed(transfer, GPUPOOL_TO_DEVICE, &seconds),
                   GPUPOOL_INVALID_ARGUMENT, "no record");
    uint64_t began = clock_now();
    OK(gpupool_transfer_copy(transfer, GPUPOOL_TO_DEVICE, block, host, MIB));
    OK(cudaDeviceSynchronize());
    hold_up(transfer, kernels);
    copy_and_record(transfer, GPUPOOL_TO_DEVICE, block, host, MIB);
    clock_sleep(30 * MILLISECOND);
    EXPECT(gpupool_transfer_elapsed(transfer, GPUPOOL_TO_DEVICE, &seconds), GPUPOOL_NOT_READY);
    open_gate(kernels);
    OK(gpupool_transfer_wait(transfer, GPUPOOL_TO_DEVICE, GPUPOOL_BLOCK));
    OK(gpupool_transfer_elapsed(transfer, GPUPOOL_TO_DEVICE, &seconds));
    EXPECT(seconds > 0.029 && seconds * SECOND < (double)(clock_now() - began), true);

    OK(gpupool_transfer_copy(transfer, GPUPOOL_TO_DEVICE, block, host, MIB));
    OK(gpupool_transfer_elapsed(transfer, GPUPOOL_TO_DEVICE, &again));
    EXPECT(again == seconds, true);
    OK(gpupool_transfer_destroy(transfer));
}

SCENARIO(a_transferer_refuses_bad_calls_and_goes_on, BARE_AND_POOLED)
{
    gpupool_transfer *transfer = (gpupool_transfer *)&transfer;
    EXPECT(gpupool_transfer_create(&transfer, -1, 0), GPUPOOL_NO_SUCH_DEVICE);
    EXPECT(transfer, NULL);
    EXPECT(gpupool_transfer_create(&transfer, 0, 2), GPUPOOL_INVALID_ARGUMENT);
    EXPECT(gpupool_transfer_create(NULL, 0, 0), GPUPOOL_INVALID_ARGUMENT);
    EXPECT(gpupool_transfer_record(NULL, GPUPOOL_TO_HOST), GPUPOOL_INVALID_ARGUMENT);
    EXPECT(gpupool_transfer_mark_compute(NULL, NULL), GPUPOOL_INVALID_ARGUMENT);
    OK(gpupool_transfer_destroy(NULL));

    transfer = new_transfer(0);
    void *host = take(128 * MIB, GPUPOOL_PINNED);
    void *block = take(2 * MIB, GPUPOOL_DEDICATED);
    // NOLINTBEGIN(clang-analyzer-optin.core.EnumCastOutOfRange): that is the mistake
    EXPECT_FAILURE(gpupool_transfer_query(transfer, 3), GPUPOOL_INVALID_ARGUMENT, "direction");
    EXPECT(gpupool_transfer_wait(transfer, GPUPOOL_TO_HOST, 2), GPUPOOL_INVALID_ARGUMENT);
    // NOLINTEND(clang-analyzer-optin.core.EnumCastOutOfRange)
    EXPECT(gpupool_transfer_elapsed(transfer, GPUPOOL_TO_HOST, NULL), GPUPOOL_INVALID_ARGUMENT);
    EXPECT(gpupool_transfer_copy(transfer, GPUPOOL_TO_HOST, NULL, block, 1),
           GPUPOOL_INVALID_ARGUMENT);
    EXPECT_FAILURE(gpupool_transfer_copy(transfer, GPUPOOL_TO_DEVICE, block, host, 128 * MIB),
                   GPUPOOL_INVALID_ARGUMENT, "cannot copy 128 MiB to device 0");
    OK(gpupool_transfer_copy(transfer, GPUPOOL_TO_HOST, NULL, NULL, 0));
    OK(gpupool_transfer_follow_compute(transfer, GPUPOOL_TO_HOST));
    OK(gpupool_transfer_hold_compute(transfer, GPUPOOL_TO_HOST, NULL));
    OK(gpupool_transfer_wait(transfer, GPUPOOL_TO_HOST, GPUPOOL_SPIN));
    OK(cudaGetLastError());
    OK(gpupool_transfer_destroy(transfer));
}

SCENARIO(a_transferer_breaks_no_capture_and_joins_none, BARE_AND_POOLED)
{
    cudaStream_t capturing = new_stream();
    void *host = take(MIB, GPUPOOL_PINNED);
    void *block = take(MIB, 0);
    OK(cudaStreamBeginCapture(capturing, cudaStreamCaptureModeGlobal));
    gpupool_transfer *transfer = new_transfer(0);
    copy_and_record(transfer, GPUPOOL_TO_DEVICE, block, host, MIB);
    OK(gpupool_transfer_wait(transfer, GPUPOOL_TO_DEVICE, GPUPOOL_BLOCK));
    EXPECT(gpupool_transfer_mark_compute(transfer, capturing), GPUPOOL_CUDA_ERROR);
    EXPECT(gpupool_transfer_hold_compute(transfer, GPUPOOL_TO_DEVICE, capturing),
           GPUPOOL_CUDA_ERROR);
    OK(gpupool_transfer_destroy(transfer));
    OK(end_capture(capturing));
}

SCENARIO(a_reset_ends_a_transferer_and_a_new_one_works, BARE_AND_POOLED)
{
    allocate(1);
    gpupool_transfer *old = new_transfer(0);
    OK(cudaDeviceReset());
    EXPECT(gpupool_transfer_record(old, GPUPOOL_TO_HOST), GPUPOOL_DEVICE_UNUSABLE);
    gpupool_transfer *fresh = new_transfer(0);
    EXPECT_FAILURE(gpupool_transfer_query(old, GPUPOOL_TO_HOST), GPUPOOL_DEVICE_UNUSABLE, "ended");
    OK(gpupool_transfer_destroy(old));
    OK(gpupool_transfer_record(fresh, GPUPOOL_TO_HOST));
    OK(gpupool_transfer_destroy(fresh));
}

SCENARIO(a_transferer_stages_pageable_memory, POOLED_ONLY)
{
    stage_copies();
    gpupool_transfer *transfer = new_transfer(0);
    char *block = take(LARGE, 0);
    char *sent = new_noise(LARGE, 1);
    char *back = malloc(LARGE);
    OK(gpupool_transfer_copy(transfer, GPUPOOL_TO_DEVICE, block, sent, LARGE));
    copy_and_record(transfer, GPUPOOL_TO_HOST, back, block, LARGE);
    OK(memcmp(back, sent, LARGE));
    expect_staged(2);
    EXPECT(statistics_of(0).staged_bytes, stages(LARGE) ? 2 * LARGE : 0);
    OK(gpupool_transfer_destroy(transfer));
    free(sent);
    free(back);
}
