/* When the caches are released, as the simulated driver counts it. */
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "driver/forwarded.h"
#include "partner.h"

static void expect_another_try(const char *symbol)
{
    free_block(allocate(4 * MIB));
    size_t with_cache = sim_free_bytes(0);
    unsigned long before = sim_calls(symbol);
    sim_fail(symbol, 0, UINT_MAX, CUDA_ERROR_OUT_OF_MEMORY);
    forwarded_function *function = driver_symbol(symbol);
    expect_equal(function(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0), CUDA_ERROR_OUT_OF_MEMORY, symbol,
                 __FILE__, __LINE__);
    expect_equal(sim_calls(symbol) >= before + 2, true, symbol, __FILE__, __LINE__);
    EXPECT(sim_free_bytes(0), with_cache + 4 * MIB);
    sim_fail(symbol, 0, 0, CUDA_SUCCESS);
}

SCENARIO(each_launch_and_load_that_runs_out_gets_the_cache_and_another_try, POOLED_ONLY)
{
    keep_the_cache();
#define EXPECT_ANOTHER_TRY(symbol, ...) expect_another_try(#symbol);
    DRIVER_LAUNCHES(EXPECT_ANOTHER_TRY)
    DRIVER_LOADS(EXPECT_ANOTHER_TRY)
    expect_another_try("cuGraphInstantiateWithFlags");
}

SCENARIO(an_import_that_runs_out_gets_the_cache_and_another_try, POOLED_ONLY)
{
    cudaIpcMemHandle_t handle;
    void *imported;
    keep_the_cache();
    OK(cudaIpcGetMemHandle(&handle, allocate(4 * MIB)));
    free_block(allocate(8 * MIB));
    sim_fail("cuIpcOpenMemHandle_v2", 0, 1, CUDA_ERROR_OUT_OF_MEMORY);
    OK(cudaIpcOpenMemHandle(&imported, handle, cudaIpcMemLazyEnablePeerAccess));
}

SCENARIO(another_error_leaves_the_cache_alone, POOLED_ONLY)
{
    CUmodule module;
    keep_the_cache();
    free_block(allocate(4 * MIB));
    sim_fail("cuModuleLoadData", 0, 1, CUDA_ERROR_INVALID_PTX);
    EXPECT(CU(cuModuleLoadData)(&module, ""), CUDA_ERROR_INVALID_PTX);
    EXPECT(sim_calls("cuMemFree_v2"), 0);
}

static void cache_pinned(size_t size, unsigned flags)
{
    OK(cudaFreeHost(allocate_pinned(size, flags)));
}

SCENARIO(the_pinned_cap_spans_flags_and_devices, POOLED_ONLY)
{
    setenv("GPUPOOL_PINNED_MAX_CACHED", "100M", 1);
    keep_the_cache();
    allocate(100);
    cache_pinned(60 * MIB, 0);
    EXPECT(sim_pinned_bytes(), 60 * MIB);
    cache_pinned(120 * MIB, 0);
    EXPECT(sim_pinned_bytes(), 60 * MIB);
    cache_pinned(70 * MIB, cudaHostAllocWriteCombined);
    EXPECT(sim_pinned_bytes(), 70 * MIB);
    OK(cudaSetDevice(1));
    cache_pinned(20 * MIB, 0);
    EXPECT(sim_pinned_bytes(), 90 * MIB);
    cache_pinned(50 * MIB, 0);
    EXPECT(sim_pinned_bytes() <= 100 * MIB, true);
}

SCENARIO(a_pinned_cap_of_zero_turns_that_pool_off, POOLED_ONLY)
{
    setenv("GPUPOOL_PINNED_MAX_CACHED", "0", 1);
    allocate(100);
    cache_pinned(100, 0);
    cache_pinned(100, 0);
    EXPECT(sim_calls("cuMemHostAlloc"), 2);
    EXPECT(sim_pinned_bytes(), 0);
}

SCENARIO(pinned_caches_give_way_when_the_host_can_pin_no_more, BARE_AND_POOLED)
{
    setenv("SIM_HOST_MIB", "100", 1);
    keep_the_cache();
    allocate(100);
    cache_pinned(60 * MIB, 0);
    cache_pinned(60 * MIB, cudaHostAllocWriteCombined);
    OK(cudaSetDevice(1));
    cache_pinned(60 * MIB, 0);
}

SCENARIO(the_pinned_cache_goes_back_when_idle, BARE_AND_POOLED)
{
    setenv("GPUPOOL_IDLE_RELEASE", "20ms", 1);
    allocate(100);
    cache_pinned(20 * MIB, 0);
    EVENTUALLY(sim_pinned_bytes() == 0);
}

SCENARIO(a_pinned_block_is_reused_only_after_another_devices_work, POOLED_ONLY)
{
    keep_the_cache();
    allocate(100);
    void *block = allocate_pinned(4 * MIB, 0);
    OK(cudaSetDevice(1));
    struct kernels kernels = load_kernels();
    fill_behind_gate(kernels, new_stream(), block, 1);
    OK(cudaSetDevice(0));
    OK(cudaFreeHost(block));
    EXPECT(allocate_pinned(4 * MIB, 0) == block, false);
    OK(cudaSetDevice(1));
    open_gate(kernels);
    OK(cudaDeviceSynchronize());
    OK(cudaSetDevice(0));
    EXPECT(allocate_pinned(4 * MIB, 0), block);
}

SCENARIO(pinned_blocks_do_not_pile_up_behind_another_devices_kernel, POOLED_ONLY)
{
    setenv("GPUPOOL_PINNED_MAX_CACHED", "20M", 1);
    allocate(100);
    OK(cudaSetDevice(1));
    struct kernels kernels = load_kernels();
    fill_behind_gate(kernels, new_stream(), NULL, 0);
    OK(cudaSetDevice(0));
    for (int round = 0; round < 50; round++) {
        cache_pinned(4 * MIB, 0);
        EXPECT(sim_pinned_bytes() <= 24 * MIB, true);
    }
    open_gate(kernels);
}

SCENARIO(a_free_takes_the_quick_wait_unless_a_stream_ordered_pool_would_lose_by_it,
         POOLED_ONLY | WAITING_FREES)
{
    void *ordered;
    cudaStream_t stream = new_stream();
    OK(cudaMallocAsync(&ordered, 4 * MIB, stream));
    unsigned long before = sim_calls("cuCtxSynchronize");
    free_block(allocate(100));
    EXPECT(sim_calls("cuCtxSynchronize"), before + 1);
    OK(cudaFreeAsync(ordered, stream));
    for (int round = 0; round < 100; round++)
        free_block(allocate(100));
    EXPECT(sim_calls("cuCtxSynchronize"), before + 1);
    for (int round = 0; round < 100; round++)
        free_block(allocate(100));
    EXPECT(sim_calls("cuCtxSynchronize") > before + 50, true);
}

SCENARIO(idle_release_waits_for_a_peer_to_be_idle_too, POOLED_ONLY)
{
    setenv("GPUPOOL_IDLE_RELEASE", "200ms", 1);
    void *block = allocate(4 * MIB);
    CUcontext owner = current_context();
    OK(cudaSetDevice(1));
    struct kernels kernels = load_kernels();
    OK(CU(cuCtxEnablePeerAccess)(owner, 0));
    free_block(block);
    fill_behind_gate(kernels, NULL, NULL, 0);
    size_t with_cache = sim_free_bytes(0);
    clock_sleep(500 * MILLISECOND);
    EXPECT(sim_free_bytes(0), with_cache);
    open_gate(kernels);
    EVENTUALLY(sim_free_bytes(0) > with_cache);
}

SCENARIO(without_context_events_only_a_last_free_shows_a_context_idle, POOLED_ONLY)
{
    setenv("GPUPOOL_IDLE_RELEASE", "200ms", 1);
    sim_fail("cuCtxRecordEvent", 0, UINT_MAX, CUDA_ERROR_NOT_SUPPORTED);
    struct kernels kernels = load_kernels();
    void *last = allocate(8 * MIB);
    free_block(allocate(4 * MIB));
    fill_behind_gate(kernels, NULL, NULL, 0);
    size_t with_cache = sim_free_bytes(0);
    clock_sleep(500 * MILLISECOND);
    EXPECT(sim_free_bytes(0), with_cache);
    open_gate(kernels);
    free_block(last);
    EVENTUALLY(sim_free_bytes(0) == with_cache + 12 * MIB);
}

SCENARIO(a_segment_in_steady_use_does_not_expire, POOLED_ONLY)
{
    setenv("GPUPOOL_IDLE_RELEASE", "500ms", 1);
    free_block(allocate(100));
    while (sim_calls("cuMemFree_v2") == 0) {
        free_block(allocate(4 * MIB));
        clock_sleep(MILLISECOND);
    }
    free_block(allocate(4 * MIB));
    EXPECT(sim_calls("cuMemAlloc_v2"), 2);
}

SCENARIO(a_signal_that_the_program_blocks_stays_pending, BARE_AND_POOLED)
{
    sigset_t wanted;
    int received = 0;
    free_block(allocate(4 * MIB));
    clock_sleep(20 * MILLISECOND);
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGTERM);
    OK(pthread_sigmask(SIG_BLOCK, &wanted, NULL));
    OK(kill(getpid(), SIGTERM));
    OK(sigwait(&wanted, &received));
}

SCENARIO(devices_are_numbered_as_each_process_sees_them, POOLED_ONLY)
{
    const size_t most = 3 * GIB;
    void *block;
    keep_the_cache();
    struct partner on_first_card = partner_start(LIKE_THE_SCENARIO);
    OK(partner_allocate(on_first_card, most));
    OK(partner_free(on_first_card));

    setenv("CUDA_VISIBLE_DEVICES", "1,0", 1);
    setenv("GPUPOOL_LIMIT", "0:100M", 1);
    EXPECT(cudaMalloc(&block, 200 * MIB), cudaErrorMemoryAllocation);
    EXPECT(free_on_card(), 100 * MIB);
    EXPECT(sim_free_bytes(1) < most, true);
    OK(cudaSetDevice(1));
    allocate(most);
    partner_finish(on_first_card);
}

SCENARIO(a_large_pinned_buffer_that_is_used_once_leaves_with_its_free, BARE_AND_POOLED)
{
    allocate(100);
    OK(cudaFreeHost(allocate_pinned(900 * MIB, 0)));
    EXPECT(sim_pinned_bytes(), 0);
}

SCENARIO(idle_release_spares_a_program_that_is_launching_the_slow_frees, POOLED_ONLY)
{
    setenv("GPUPOOL_IDLE_RELEASE", "300ms", 1);
    cache_one_offs();
    struct kernels kernels = load_kernels();
    size_t at_first = sim_free_bytes(0);
    void *blocks[] = {allocate(2 * GIB), allocate(100 * MIB)};
    free_block(blocks[0]);
    free_block(blocks[1]);
    EVENTUALLY((fill_after(kernels, NULL, NULL, 0, 0), sim_free_bytes(0) > at_first - 2148 * MIB));
    EXPECT(at_first - sim_free_bytes(0), 2 * GIB);
    EVENTUALLY(sim_free_bytes(0) == at_first);
}

SCENARIO(a_graph_that_runs_out_gets_the_cache_and_another_try, POOLED_ONLY)
{
    keep_the_cache();
    expect_another_try("cuGraphLaunch");
    expect_another_try("cuGraphUpload_ptsz");
    expect_another_try("cuGraphAddMemAllocNode");
}

SCENARIO(a_new_context_gets_the_cache_after_an_unknown_error_too, POOLED_ONLY)
{
    CUcontext context;
    keep_the_cache();
    cache_all_but(32 * MIB);
    sim_fail("cuCtxCreate_v2", 0, 1, CUDA_ERROR_UNKNOWN);
    new_context();
    EXPECT(sim_free_bytes(0) > GIB, true);
    sim_fail("cuCtxCreate_v2", 0, 100, CUDA_ERROR_UNKNOWN);
    EXPECT(CU(cuCtxCreate_v2)(&context, 0, 0), CUDA_ERROR_UNKNOWN);
}
