/* What only the simulated driver can show: several devices, counted calls and injected faults. */
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenario.h"

SCENARIO(free_from_another_device_waits_for_the_owner, BARE_AND_POOLED | WAITING_FREES)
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

    OK(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeRelaxed));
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

SCENARIO(a_capture_to_cig_is_seen, BARE_AND_POOLED)
{
    cudaStream_t stream = new_stream();
    OK(CU(cuStreamBeginCaptureToCig)(stream, NULL));
    free_block(allocate(4 * MIB));
    OK(CU(cuStreamEndCaptureToCig)(stream));
    OK(CU(cuStreamBeginCaptureToCig_ptsz)(NULL, NULL));
    free_block(allocate(4 * MIB));
    OK(CU(cuStreamEndCaptureToCig_ptsz)(NULL));
}

SCENARIO(each_permanent_error_fails_later_allocations, POOLED_ONLY | WAITING_FREES)
{
    const int errors[] = {226, 700, 721, 810, 911};
    for (size_t i = 0; i < sizeof errors / sizeof *errors; i++) {
        void *block = allocate(100);
        sim_fail("cuCtxSynchronize", 0, 1, errors[i]);
        EXPECT(CU(cuMemFree_v2)((CUdeviceptr)block), errors[i]);
        EXPECT(CU(cuMemAlloc_v2)(&(CUdeviceptr){0}, 100), errors[i]);
        OK(cudaDeviceReset());
    }
}

SCENARIO(locality_domains_and_packed_arrays_count_against_the_limit, POOLED_ONLY)
{
    const int second_domain_of_device_0 = 1 << 8;
    // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): the headers may be older
    CUmemAllocationProp properties = {.location = {(CUmemLocationType)ABI_LOCATION_LOCALITY_DOMAIN,
                                                   .id = second_domain_of_device_0}};
    CUmemGenericAllocationHandle handle;
    CUarray array;
    setenv("GPUPOOL_LIMIT", "100M", 1);
    allocate(10 * MIB);
    OK(CU(cuMemCreate)(&handle, 20 * MIB, &properties, 0));
    EXPECT(free_on_card(), 70 * MIB);
    /* UNORM_INT_101010_2, and then NV12. */
    OK(CU(cuArrayCreate_v2)(&array, &(CUDA_ARRAY_DESCRIPTOR){2048, 2048, (CUarray_format)0x50, 4}));
    EXPECT(free_on_card(), 54 * MIB);
    OK(CU(cuArrayCreate_v2)(&array, &(CUDA_ARRAY_DESCRIPTOR){2048, 2048, CU_AD_FORMAT_NV12, 3}));
    EXPECT(free_on_card(), 48 * MIB);
}

SCENARIO(free_during_a_capture_waits_even_on_a_full_card, BARE_AND_POOLED)
{
    struct kernels kernels = load_kernels();
    cudaStream_t busy = new_stream();
    void *block = allocate(free_on_card());
    OK(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeRelaxed));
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

SCENARIO(a_full_card_is_asked_again_only_after_something_has_changed, POOLED_ONLY | WHOLE_CARD)
{
    void *block;
    size_t most = size_round_down(free_on_card() / 10 * 7, 2 * MIB);
    allocate(most);
    unsigned long before = sim_calls("cuMemAlloc_v2");
    EXPECT(cudaMalloc(&block, most), cudaErrorMemoryAllocation);
    EXPECT(sim_calls("cuMemAlloc_v2"), before + 1);
}

SCENARIO(a_reset_clears_a_fault, BARE_AND_POOLED | WAITING_FREES)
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
    while (sim_calls("cuMemAlloc_v2") + sim_calls("cuCtxSynchronize") +
               sim_calls("cuCtxRecordEvent") <
           1000)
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

SCENARIO(a_block_whose_free_failed_still_counts_against_the_limit, POOLED_ONLY)
{
    setenv("GPUPOOL_MODE", "observe", 1);
    setenv("GPUPOOL_LIMIT", "100M", 1);
    void *block = allocate(60 * MIB);
    void *another;
    sim_fail("cuMemFree_v2", 0, 1, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    EXPECT(cudaFree(block), cudaErrorStreamCaptureUnsupported);
    EXPECT(cudaMalloc(&another, 60 * MIB), cudaErrorMemoryAllocation);
    free_block(block);
    allocate(60 * MIB);
}
