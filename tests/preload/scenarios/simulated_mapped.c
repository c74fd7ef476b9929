/* Mapped segments, where the driver fails or there are several devices. */
#include <limits.h>
#include <stdlib.h>

#include "mapped.h"
#include "partner.h"

static void expect_each_byte_accounted_for(struct survivors survivors)
{
    expect_whole(survivors);
    allocate(free_on_card());
    EXPECT(sim_free_bytes(0), 0);
    EXPECT(sim_pinned_bytes(), 0);
    expect_whole(survivors);
}

SCENARIO(a_cut_loses_no_byte_whichever_step_fails, POOLED_ONLY)
{
    static const char *const steps[] = {"cuMemCreate", "cuMemMap", "cuMemSetAccess",
                                        "cuMemcpyDtoDAsync_v2", "cuStreamSynchronize"};
    map_segments();
    setenv("GPUPOOL_HEADROOM", "0", 1);
    setenv("SIM_CAPACITY_MIB", "2048", 1);
    for (size_t i = 0; i < 4 * sizeof steps / sizeof *steps; i++) {
        void *block = NULL;
        struct survivors survivors = leave_survivors(16 * MIB);
        allocate(2 * GIB - 16 * MIB * SURVIVORS);
        /* The first few of cuMemCreate are the pool's own tries to grow. */
        sim_fail(steps[i / 4], (unsigned)(i % 4 + (i < 4 ? 2 : 0)), 1, CUDA_ERROR_OUT_OF_MEMORY);
        if (cudaMalloc(&block, 20 * MIB) != cudaSuccess)
            EXPECT(cudaGetLastError(), cudaErrorMemoryAllocation);
        sim_fail(steps[i / 4], 0, 0, CUDA_SUCCESS);
        expect_each_byte_accounted_for(survivors);
        OK(cudaDeviceReset());
    }
}

static void ask_for_the_rest(void *unused)
{
    allocate(2 * GIB - SURVIVORS * SURVIVOR);
}

static void overwrite(void *block)
{
    OK(cudaMemset(block, 9, 4096));
}

SCENARIO(a_memset_during_a_cut_is_not_lost, POOLED_ONLY)
{
    pthread_t writers[SURVIVORS];
    map_segments();
    setenv("GPUPOOL_LIMIT", "2G", 1);
    struct survivors survivors = leave_survivors(16 * MIB);
    sim_stall("cuStreamSynchronize", SIM_ON_RETURN); /* once the first piece has been copied */
    pthread_t cutter = start_thread(ask_for_the_rest, NULL);
    sim_await_stall();
    for (size_t i = 0; i < SURVIVORS; i++)
        writers[i] = start_thread(overwrite, survivors.of[i]);
    clock_sleep(50 * MILLISECOND);
    sim_resume();
    OK(pthread_join(cutter, NULL));
    for (size_t i = 0; i < SURVIVORS; i++) {
        OK(pthread_join(writers[i], NULL));
        expect_filled(survivors.of[i], 0x09090909);
    }
}

SCENARIO(a_piece_waits_on_the_host_while_the_card_has_no_room_for_it, POOLED_ONLY)
{
    void *block = NULL;
    setenv("GPUPOOL_SEGMENTS", "mapped", 1);
    setenv("GPUPOOL_IDLE_RELEASE", "400ms", 1);
    setenv("GPUPOOL_HEADROOM", "0", 1);
    setenv("SIM_CAPACITY_MIB", "2048", 1);
    struct survivors survivors = leave_survivors(16 * MIB);
    allocate(2 * GIB - 16 * MIB * SURVIVORS);
    sim_refuse_handles_on_card(true);
    EXPECT(cudaMalloc(&block, 20 * MIB), cudaErrorMemoryAllocation);
    EXPECT(sim_pinned_bytes() > 0, true);
    expect_whole(survivors);
    sim_refuse_handles_on_card(false);
    EVENTUALLY(sim_pinned_bytes() == 0);
    expect_whole(survivors);
}

SCENARIO(a_driver_that_cannot_map_gets_ordinary_segments, POOLED_ONLY)
{
    map_segments();
    sim_fail("cuMemCreate", 0, UINT_MAX, CUDA_ERROR_NOT_SUPPORTED);
    OK(cudaIpcGetMemHandle(&(cudaIpcMemHandle_t){0}, allocate(64 * MIB)));
    allocate(64 * MIB);
    EXPECT(sim_calls("cuMemCreate"), 1);
}

SCENARIO(a_peer_reaches_mapped_blocks_and_later_ones_are_ordinary, POOLED_ONLY)
{
    map_segments();
    allocate(64 * MIB);
    CUcontext owner = current_context();
    unsigned long handles = sim_calls("cuMemSetAccess");
    OK(cudaSetDevice(1));
    OK(cudaFree(NULL));
    OK(CU(cuCtxEnablePeerAccess)(owner, 0));
    EXPECT(sim_calls("cuMemSetAccess") > handles, true);
    OK(cudaSetDevice(0));
    OK(cudaIpcGetMemHandle(&(cudaIpcMemHandle_t){0}, allocate(4 * MIB)));
}

SCENARIO(a_handle_that_a_loop_keeps_using_never_counts_as_idle, POOLED_ONLY)
{
    setenv("GPUPOOL_SEGMENTS", "mapped", 1);
    setenv("GPUPOOL_IDLE_RELEASE", "200ms", 1);
    free_block(allocate(320 * MIB));
    unsigned long created = sim_calls("cuMemCreate");
    EVENTUALLY((free_block(allocate(64 * MIB)), sim_free_bytes(0) == 4 * GIB - 64 * MIB));
    EXPECT(sim_calls("cuMemCreate"), created);
}
