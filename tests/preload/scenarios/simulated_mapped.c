/* Mapped segments, where the driver fails or there are several devices. */
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "driver/forwarded.h"
#include "mapped.h"
#include "partner.h"
#include "stalled_cut.h"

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

static void make_access(void *block)
{
    static atomic_uint turn;
    static const unsigned nines[FILLED_WORDS] = {[0 ... FILLED_WORDS - 1] = 0x09090909};
    if (turn++ % 2)
        OK(cudaMemset(block, 9, sizeof nines));
    else
        OK(CU(cuMemcpyHtoD_v2)((CUdeviceptr)block, nines, sizeof nines));
}

SCENARIO(a_copy_or_memset_during_a_cut_is_not_lost, POOLED_ONLY)
{
    pthread_t writers[2 * SURVIVORS];
    struct stalled_cut cut = stall_a_cut();
    for (size_t i = 0; i < 2 * (size_t)SURVIVORS; i++) {
        writers[i] = start_thread(make_access, cut.survivors.of[i / 2] + i % 2 * 2 * MIB);
        clock_sleep(5 * MILLISECOND);
    }
    finish_the_cut(cut);
    for (size_t i = 0; i < 2 * (size_t)SURVIVORS; i++) {
        OK(pthread_join(writers[i], NULL));
        expect_filled(cut.survivors.of[i / 2] + i % 2 * 2 * MIB, 0x09090909);
    }
}

static void call_by_name(void *symbol)
{
    ((forwarded_function *)driver_symbol(symbol))(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
}

SCENARIO(no_call_that_looks_up_an_address_reaches_the_driver_during_a_cut, POOLED_ONLY)
{
    static char *const symbols[] = {
        "cuGraphInstantiateWithFlags", "cuGraphExecUpdate_v2",  "cuGraphUpload",
        "cuMemGetAddressRange_v2",     "cuPointerGetAttribute", "cuPointerGetAttributes",
        "cuPointerSetAttribute"};
    enum {
        COUNT = sizeof symbols / sizeof *symbols
    };
    pthread_t callers[COUNT];
    unsigned long before[COUNT];
    struct stalled_cut cut = stall_a_cut();
    for (size_t i = 0; i < COUNT; i++) {
        before[i] = sim_calls(symbols[i]);
        sim_fail(symbols[i], 0, 1, CUDA_ERROR_INVALID_VALUE);
        callers[i] = start_thread(call_by_name, symbols[i]);
    }
    clock_sleep(50 * MILLISECOND);
    for (size_t i = 0; i < COUNT; i++)
        expect_equal(sim_calls(symbols[i]) == before[i], true, symbols[i], __FILE__, __LINE__);
    finish_the_cut(cut);
    for (size_t i = 0; i < COUNT; i++) {
        OK(pthread_join(callers[i], NULL));
        expect_equal(sim_calls(symbols[i]) > before[i], true, symbols[i], __FILE__, __LINE__);
    }
}

static void ask_for_nearly_all(void *unused)
{
    allocate(2 * GIB - 2 * MIB - SURVIVORS * SURVIVOR);
}

static void destroy_context(void *context)
{
    OK(CU(cuCtxDestroy_v2)(context));
}

SCENARIO(a_cut_does_not_wait_for_a_context_that_is_being_destroyed, POOLED_ONLY)
{
    map_segments();
    setenv("GPUPOOL_LIMIT", "2G", 1);
    allocate(100);
    CUcontext first = current_context();
    CUcontext second = new_context();
    free_block(allocate(4 * MIB));
    OK(CU(cuCtxSetCurrent)(first));
    struct stalled_cut cut = {.survivors = leave_survivors(16 * MIB)};
    sim_stall("cuStreamSynchronize", SIM_ON_RETURN);
    cut.thread = start_thread(ask_for_nearly_all, NULL);
    sim_await_stall();
    sim_stall("cuCtxDestroy_v2", SIM_ON_ENTRY);
    pthread_t destroyer = start_thread(destroy_context, second);
    sim_await_stall();
    sim_resume();
    expect_whole(cut.survivors); /* which waits for the end of the cut's pause */
    finish_the_cut(cut);
    OK(pthread_join(destroyer, NULL));
}

static void *_Atomic to_check_at_exit;

static void check_at_exit(void)
{
    expect_filled(to_check_at_exit, 0x01010101);
}

static void exit_well(int signal)
{
    exit(0); // NOLINT(bugprone-signal-handler): programs do so
}

SCENARIO(an_exit_handler_that_a_signal_starts_during_a_cut_can_copy, POOLED_ONLY)
{
    struct stalled_cut cut = stall_a_cut();
    to_check_at_exit = cut.survivors.of[0];
    OK(atexit(check_at_exit));
    EXPECT(signal(SIGUSR1, exit_well) == SIG_ERR, false);
    OK(pthread_kill(cut.thread, SIGUSR1));
    clock_sleep(20 * MILLISECOND);
    sim_resume();
    EVENTUALLY(false);
}

SCENARIO(a_request_that_no_cut_can_serve_does_not_wait_for_a_kernel, POOLED_ONLY)
{
    void *block;
    map_segments();
    setenv("GPUPOOL_LIMIT", "2G", 1);
    struct kernels kernels = load_kernels();
    allocate(GIB);
    allocate(4 * MIB);
    fill_behind_gate(kernels, new_stream(), NULL, 0);
    uint64_t began = clock_now();
    EXPECT(cudaMalloc(&block, GIB), cudaErrorMemoryAllocation);
    EXPECT(clock_now() - began < 3 * SECOND, true); /* the shortest wait for a cut */
    open_gate(kernels);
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
