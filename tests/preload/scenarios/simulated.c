/* What only the simulated driver can show: several devices, injected faults and exact races. */
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenario.h"

SCENARIO(free_from_another_device_waits_for_the_owner, BARE_AND_POOLED)
{
    struct kernels kernels = load_kernels();
    cudaStream_t stream = new_stream();
    void *block = allocate(4 * MIB);
    fill_slowly(kernels, stream, block, 1);
    OK(cudaSetDevice(1));
    allocate(100);
    free_block(block);
    OK(cudaStreamQuery(stream));
    allocate(4 * MIB); /* aborts if it gets the other device's block */
}

SCENARIO(free_waits_for_a_peer_while_it_has_access, BARE_AND_POOLED)
{
    void *blocks[] = {allocate(4 * MIB), allocate(4 * MIB)};
    CUcontext owner = current_context();
    OK(cudaSetDevice(1));
    struct kernels kernels = load_kernels();
    cudaStream_t stream = new_stream();

    OK(CU(cuCtxEnablePeerAccess)(owner, 0));
    fill_slowly(kernels, stream, blocks[0], 1);
    free_block(blocks[0]);
    OK(cudaStreamQuery(stream));

    OK(CU(cuCtxDisablePeerAccess)(owner));
    fill_behind_gate(kernels, stream, NULL, 0);
    free_block(blocks[1]);
    EXPECT(cudaStreamQuery(stream), cudaErrorNotReady);
}

SCENARIO(a_reset_spares_other_devices, POOLED_ONLY)
{
    void *cached = allocate(4 * MIB);
    free_block(cached);
    OK(cudaSetDevice(1));
    free_block(allocate(4 * MIB));
    OK(cudaDeviceReset());
    OK(cudaSetDevice(0));
    EXPECT(allocate(4 * MIB), cached);
    EXPECT(sim_calls("cuMemAlloc_v2"), 2);
    EXPECT(sim_calls("cuMemFree_v2"), 0);
}

SCENARIO(a_wrong_free_never_reaches_the_driver, POOLED_ONLY)
{
    char *block = allocate(4 * MIB);
    EXPECT(cudaFree(block + 512), cudaErrorInvalidValue);
    free_block(block);
    EXPECT(cudaFree(block), cudaErrorInvalidValue);
    EXPECT(cudaFreeAsync(block, NULL), cudaErrorInvalidValue);
    EXPECT(sim_calls("cuMemFree_v2") + sim_calls("cuMemFreeAsync"), 0);
}

static void expect_progress_while_stuck_in(const char *symbol, pthread_t (*start)(void))
{
    sim_stall(symbol, SIM_ON_ENTRY);
    pthread_t stuck = start();
    sim_await_stall();
    allocate(100);
    free_block(allocate(8 * MIB));
    sim_resume();
    OK(pthread_join(stuck, NULL));
}

static void *doomed;

static pthread_t start_free(void)
{
    return start_thread(free_block, doomed);
}

static void allocate_much(void *unused)
{
    allocate(500 * MIB);
}

static pthread_t start_allocation(void)
{
    return start_thread(allocate_much, NULL);
}

SCENARIO(a_thread_stuck_in_the_driver_blocks_no_other, POOLED_ONLY)
{
    setenv("GPUPOOL_MAX_CACHED", "0", 1);
    doomed = allocate(4 * MIB);
    expect_progress_while_stuck_in("cuCtxSynchronize", start_free);
    doomed = allocate(4 * MIB);
    expect_progress_while_stuck_in("cuMemFree_v2", start_free);
    expect_progress_while_stuck_in("cuMemAlloc_v2", start_allocation);
}

/* Long enough for the main thread to go wrong, if nothing holds it back. */
static void resume_soon(void *unused)
{
    usleep(100000);
    sim_resume();
}

/* Runs `meanwhile` with another thread's call stopped in the driver, until that has to go on. */
static void race(const char *symbol, enum sim_moment moment, void (*stuck)(void *), void *argument,
                 void (*meanwhile)(void))
{
    sim_stall(symbol, moment);
    pthread_t thread = start_thread(stuck, argument);
    sim_await_stall();
    pthread_t resumer = start_thread(resume_soon, NULL);
    meanwhile();
    OK(pthread_join(thread, NULL));
    OK(pthread_join(resumer, NULL));
}

static void begin_capture(void)
{
    OK(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeRelaxed));
}

SCENARIO(no_capture_begins_between_a_frees_check_and_its_wait, POOLED_ONLY)
{
    race("cuCtxSynchronize", SIM_ON_ENTRY, free_block, allocate(4 * MIB), begin_capture);
    OK(end_capture(cudaStreamPerThread));
}

SCENARIO(a_free_on_one_device_does_not_hold_up_a_capture_on_another, POOLED_ONLY)
{
    void *block = allocate(4 * MIB);
    sim_stall("cuCtxSynchronize", SIM_ON_RETURN);
    pthread_t thread = start_thread(free_block, block);
    sim_await_stall();
    OK(cudaSetDevice(1));
    begin_capture();
    sim_resume();
    OK(pthread_join(thread, NULL));
    OK(end_capture(cudaStreamPerThread));
}

static void allocate_most_of_the_limit(void)
{
    free_block(allocate(70 * MIB));
}

SCENARIO(frees_and_releases_in_flight_are_awaited_before_a_failure, POOLED_ONLY)
{
    setenv("GPUPOOL_LIMIT", "100M", 1);
    setenv("GPUPOOL_MAX_CACHED", "0", 1);
    race("cuCtxSynchronize", SIM_ON_ENTRY, free_block, allocate(60 * MIB),
         allocate_most_of_the_limit);
    race("cuMemFree_v2", SIM_ON_ENTRY, free_block, allocate(60 * MIB), allocate_most_of_the_limit);
}

static void destroy_context(void *context)
{
    OK(CU(cuCtxDestroy_v2)(context));
}

static void free_a_foreign_block_at_the_doomed_address(void)
{
    CUdeviceptr managed = 0;
    OK(CU(cuMemAllocManaged)(&managed, 4 * MIB, CU_MEM_ATTACH_GLOBAL));
    EXPECT(managed, doomed);
    free_block((void *)managed);
}

SCENARIO(a_dying_contexts_addresses_may_already_be_someone_elses, POOLED_ONLY)
{
    OK(cudaFree(NULL));
    CUcontext dying = new_context();
    doomed = allocate(4 * MIB);
    free_block(doomed);
    OK(CU(cuCtxPopCurrent_v2)(&dying));
    race("cuCtxDestroy_v2", SIM_ON_RETURN, destroy_context, dying,
         free_a_foreign_block_at_the_doomed_address);
}

static CUcontext hoarder;

static void allocate_most_of_the_card(void *unused)
{
    allocate(3 * GIB);
}

static void destroy_hoarder_and_take_its_address(void)
{
    CUdeviceptr managed = 0;
    destroy_context(hoarder);
    OK(CU(cuMemAllocManaged)(&managed, 4 * MIB, CU_MEM_ATTACH_GLOBAL));
    doomed = (void *)managed;
}

SCENARIO(a_context_is_not_destroyed_under_the_release_of_its_cache, POOLED_ONLY)
{
    OK(cudaFree(NULL));
    hoarder = new_context();
    free_block(allocate(3 * GIB));
    OK(CU(cuCtxPopCurrent_v2)(&hoarder));
    race("cuMemFree_v2", SIM_ON_ENTRY, allocate_most_of_the_card, NULL,
         destroy_hoarder_and_take_its_address);
    free_block(doomed);
}

static void expect_fast_frees(void)
{
    unsigned long before = sim_calls("cuCtxSynchronize");
    free_block(allocate(4 * MIB));
    EXPECT(sim_calls("cuCtxSynchronize"), before + 1);
}

static void end_on_the_wrong_thread(void *stream)
{
    EXPECT(end_capture(stream), cudaErrorStreamCaptureWrongThread);
}

SCENARIO(every_way_for_a_capture_to_end_is_seen, POOLED_ONLY)
{
    cudaStream_t stream = new_stream();
    EXPECT(cudaStreamBeginCapture(NULL, cudaStreamCaptureModeGlobal),
           cudaErrorStreamCaptureUnsupported);
    expect_fast_frees();

    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    EXPECT(cudaFree(NULL), cudaErrorStreamCaptureUnsupported);
    EXPECT(end_capture(stream), cudaErrorStreamCaptureInvalidated);
    expect_fast_frees();

    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    run_on_another_thread(end_on_the_wrong_thread, stream);
    expect_fast_frees();

    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(cudaStreamDestroy(stream));
    expect_fast_frees();

    begin_capture();
    OK(cudaDeviceReset());
    expect_fast_frees();
}

SCENARIO(a_recapture_is_seen, BARE_AND_POOLED)
{
    cudaStream_t stream = new_stream();
    const CUstreamCaptureMode relaxed = CU_STREAM_CAPTURE_MODE_RELAXED;
    OK(CU(cuStreamBeginRecaptureToGraph)(stream, relaxed, NULL, NULL, NULL));
    free_block(allocate(4 * MIB));
    OK(end_capture(stream));
    OK(CU(cuStreamBeginRecaptureToGraph_ptsz)(NULL, relaxed, NULL, NULL, NULL));
    free_block(allocate(4 * MIB));
    OK(end_capture(cudaStreamPerThread));
}

SCENARIO(free_during_a_capture_waits_even_on_a_full_card, BARE_AND_POOLED)
{
    struct kernels kernels = load_kernels();
    cudaStream_t busy = new_stream();
    void *block = allocate(free_on_card());
    begin_capture();
    fill_slowly(kernels, busy, block, 1);
    free_block(block);
    OK(cudaStreamQuery(busy));
    OK(end_capture(cudaStreamPerThread));
}

SCENARIO(async_free_waits_where_it_can_have_no_event, POOLED_ONLY)
{
    struct kernels kernels = load_kernels();
    cudaStream_t stream = new_stream();
    void *block = allocate(4 * MIB);
    fill_slowly(kernels, stream, block, 1);
    sim_fail("cuEventCreate", 0, 1, CUDA_ERROR_OUT_OF_MEMORY);
    OK(cudaFreeAsync(block, stream));
    EXPECT(allocate(4 * MIB), block);
}

SCENARIO(only_out_of_memory_is_retried, POOLED_ONLY)
{
    void *block;
    OK(cudaFree(NULL));
    sim_fail("cuMemAlloc_v2", 0, 1, CUDA_ERROR_UNKNOWN);
    EXPECT(cudaMalloc(&block, 3 * MIB), cudaErrorUnknown);
    EXPECT(sim_calls("cuMemAlloc_v2"), 1);
    sim_fail("cuMemAlloc_v2", 0, 2, CUDA_ERROR_OUT_OF_MEMORY);
    allocate(3 * MIB);
    EXPECT(sim_calls("cuMemAlloc_v2"), 4);
}

SCENARIO(a_reset_clears_a_fault, BARE_AND_POOLED)
{
    void *block = allocate(4 * MIB);
    fill_after(load_kernels(), NULL, (void *)4096, 1, 0);
    EXPECT(cudaFree(block), cudaErrorIllegalAddress);
    OK(cudaDeviceReset());
    free_block(allocate(4 * MIB));
}

static void churn_in_the_driver(void *unused)
{
    __typeof__(cuMemAlloc_v2) *driver_allocate = CU(cuMemAlloc_v2);
    __typeof__(cuMemFree_v2) *driver_free = CU(cuMemFree_v2);
    for (CUdeviceptr address;;) {
        OK(driver_allocate(&address, 4 * MIB));
        OK(driver_free(address));
    }
}

SCENARIO(exit_while_threads_allocate, BARE_AND_POOLED)
{
    allocate(100);
    for (int i = 0; i < 3; i++)
        OK(pthread_detach(start_thread(churn_in_the_driver, NULL)));
    while (sim_calls("cuMemAlloc_v2") + sim_calls("cuCtxSynchronize") < 1000)
        usleep(100);
}

/* The other scenarios rely on this to catch a careless pool. */
SCENARIO(the_simulation_aborts_on_reuse_under_unfinished_work, BARE_AND_POOLED)
{
    int status = 0;
    void *block = allocate(4 * MIB);
    fill_behind_gate(load_kernels(), new_stream(), block, 1);
    if (fork() == 0) {
        sim_check_handout((CUdeviceptr)block, 4 * MIB);
        _exit(0);
    }
    wait(&status);
    EXPECT(WTERMSIG(status), SIGABRT);
}

SCENARIO(an_unknown_variant_of_free_ends_pooling, POOLED_ONLY)
{
    setenv("SIM_VERSION", "99000", 1);
    void *earlier = allocate(100);
    CUresult (*newer_free)(int, CUdeviceptr);
    OK(CU(cuGetProcAddress_v2)("cuMemFree", (void **)&newer_free, 99000, 0, NULL));
    OK(newer_free(0, (CUdeviceptr)allocate(100)));
    free_block(earlier);
}
