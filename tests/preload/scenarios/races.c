/* Exact races: the simulated driver stops one thread's call while another thread goes ahead. */
#include <stdlib.h>
#include <unistd.h>

#include "scenario.h"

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

static void allocate_4_mib(void *unused)
{
    allocate(4 * MIB);
}

SCENARIO(no_capture_begins_amid_the_event_calls_of_a_deferred_free, POOLED_ONLY)
{
    defer_frees();
    keep_the_cache();
    void *blocks[] = {allocate(4 * MIB), allocate(4 * MIB)};
    fill_behind_gate(load_kernels(), new_stream(), NULL, 0);
    race("cuCtxRecordEvent", SIM_ON_ENTRY, free_block, blocks[0], begin_capture);
    OK(end_capture(cudaStreamPerThread));
    race("cuCtxWaitEvent", SIM_ON_ENTRY, allocate_4_mib, NULL, begin_capture);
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

/* The capture could spread to the free's context, and a wait that came later would break it. */
SCENARIO(a_capture_gives_a_free_on_another_device_time_to_reach_the_driver, POOLED_ONLY)
{
    void *block = allocate(4 * MIB);
    sim_stall("cuCtxSynchronize", SIM_ON_ENTRY);
    pthread_t thread = start_thread(free_block, block);
    sim_await_stall();
    OK(cudaSetDevice(1));
    uint64_t began = clock_now();
    begin_capture();
    EXPECT(clock_now() - began >= 20 * MILLISECOND, true);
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

static void allocate_in_a_dying_context(void *unused)
{
    CUdeviceptr block = 1;
    EXPECT(CU(cuMemAlloc_v2)(&block, 4 * MIB), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    EXPECT(block, 0);
}

SCENARIO(a_segment_whose_context_dies_on_its_way_never_joins_a_pool, POOLED_ONLY)
{
    CUcontext dying = new_context();
    allocate(100);
    sim_stall("cuMemAlloc_v2", SIM_ON_RETURN);
    pthread_t thread = start_thread(allocate_in_a_dying_context, NULL);
    sim_await_stall();
    destroy_context(dying);
    sim_resume();
    OK(pthread_join(thread, NULL));
    new_context();
    OK(cudaMemset(allocate(4 * MIB), 0, 4 * MIB));
}

static CUcontext hoarder;

static void allocate_most_of_the_card(void *block)
{
    *(void **)block = allocate(3 * GIB);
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
    keep_the_cache();
    OK(cudaFree(NULL));
    hoarder = new_context();
    free_block(allocate(3 * GIB));
    OK(CU(cuCtxPopCurrent_v2)(&hoarder));
    void *rescued = NULL;
    race("cuMemFree_v2", SIM_ON_ENTRY, allocate_most_of_the_card, (void *)&rescued,
         destroy_hoarder_and_take_its_address);
    EXPECT(rescued == doomed, false);
    free_block(doomed);
}

static void begin_global_capture(void)
{
    OK(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal));
}

SCENARIO(a_release_or_growth_spares_a_capture_that_began_after_the_call, POOLED_ONLY)
{
    setenv("GPUPOOL_MAX_CACHED", "0", 1);
    race("cuMemFree_v2", SIM_ON_ENTRY, free_block, allocate(4 * MIB), begin_global_capture);
    OK(end_capture(cudaStreamPerThread));
    race("cuMemAlloc_v2", SIM_ON_ENTRY, allocate_much, NULL, begin_global_capture);
    OK(end_capture(cudaStreamPerThread));
}

/* The background thread's turn comes when the test lets the kernel end. */
static struct kernels cache_behind_a_kernel(void)
{
    setenv("GPUPOOL_IDLE_RELEASE", "200ms", 1);
    cache_one_offs();
    struct kernels kernels = load_kernels();
    cudaStream_t stream = new_stream();
    free_block(allocate(64 * MIB));
    fill_behind_gate(kernels, stream, NULL, 0);
    return kernels;
}

static pthread_t stop_background_in(const char *symbol, struct kernels kernels)
{
    sim_stall(symbol, SIM_ON_ENTRY);
    open_gate(kernels);
    sim_await_stall();
    return start_thread(resume_soon, NULL);
}

SCENARIO(no_launch_slips_between_the_idle_check_and_the_free, POOLED_ONLY)
{
    struct kernels kernels = cache_behind_a_kernel();
    pthread_t resumer = stop_background_in("cuMemFree_v2", kernels);
    fill_behind_gate(kernels, NULL, NULL, 0);
    OK(pthread_join(resumer, NULL));
    clock_sleep(20 * MILLISECOND);
    EXPECT(sim_calls("a free that waited"), 0);
    open_gate(kernels);
}

SCENARIO(no_capture_begins_under_the_idle_check, POOLED_ONLY)
{
    pthread_t resumer = stop_background_in("cuCtxRecordEvent", cache_behind_a_kernel());
    begin_global_capture();
    OK(pthread_join(resumer, NULL));
    clock_sleep(20 * MILLISECOND);
    OK(end_capture(cudaStreamPerThread));
}

static void cache_segments(size_t count, size_t size)
{
    void *blocks[count];
    for (size_t i = 0; i < count; i++)
        blocks[i] = allocate(size);
    for (size_t i = 0; i < count; i++)
        free_block(blocks[i]);
}

SCENARIO(memory_on_its_way_back_still_counts_as_free, POOLED_ONLY)
{
    struct kernels kernels = cache_behind_a_kernel();
    size_t before = free_on_card();
    pthread_t resumer = stop_background_in("cuMemFree_v2", kernels);
    EXPECT(free_on_card(), before);
    OK(pthread_join(resumer, NULL));
}

SCENARIO(so_does_memory_that_two_misses_are_giving_back_at_once, POOLED_ONLY)
{
    keep_the_cache();
    /* Each miss gives back exactly one, or the background thread could take the rest. */
    cache_segments(4, 200 * MIB);
    size_t before = free_on_card();

    pthread_t misses[2];
    for (size_t i = 0; i < 2; i++) {
        unsigned long frees = sim_calls("cuMemFree_v2");
        sim_stall("cuMemFree_v2", SIM_ON_ENTRY);
        misses[i] = start_allocation();
        EVENTUALLY(sim_calls("cuMemFree_v2") > frees);
    }
    pthread_t resumers[] = {start_thread(resume_soon, NULL), start_thread(resume_soon, NULL)};
    /* Either miss may have its block by then, but nothing else may be missing. */
    EXPECT((before - free_on_card()) % (500 * MIB), 0);
    for (size_t i = 0; i < 2; i++) {
        OK(pthread_join(resumers[i], NULL));
        OK(pthread_join(misses[i], NULL));
    }
}

SCENARIO(a_miss_overtakes_an_idle_release_only_within_the_cap, POOLED_ONLY)
{
    setenv("GPUPOOL_IDLE_RELEASE", "20ms", 1);
    free_block(allocate(400 * MIB)); /* so that the second is cached */
    void *block = allocate(400 * MIB);
    size_t before = sim_free_bytes(0);
    sim_stall("cuMemFree_v2", SIM_ON_ENTRY);
    free_block(block);
    sim_await_stall();
    allocate(100 * MIB);
    EXPECT(sim_free_bytes(0), before - 100 * MIB);

    pthread_t resumer = start_thread(resume_soon, NULL);
    allocate(500 * MIB);
    EXPECT(sim_free_bytes(0), before + 400 * MIB - 600 * MIB);
    OK(pthread_join(resumer, NULL));
}

SCENARIO(two_misses_at_once_stay_within_the_cap_together, POOLED_ONLY)
{
    keep_the_cache();
    OK(cudaFree(NULL));
    size_t before = sim_free_bytes(0);
    cache_segments(10, 100 * MIB);
    cache_segments(4, 140 * MIB);

    sim_stall("cuMemAlloc_v2", SIM_ON_ENTRY);
    pthread_t other = start_allocation();
    sim_await_stall();
    allocate(300 * MIB);
    sim_resume();
    OK(pthread_join(other, NULL));
    EXPECT(before - sim_free_bytes(0) <= 1500 * MIB + 64 * MIB, true);
}

static void launch_endless_kernel(void *kernels)
{
    fill_behind_gate(*(struct kernels *)kernels, NULL, NULL, 0);
}

SCENARIO(a_launch_that_is_still_in_the_driver_keeps_the_context_busy, POOLED_ONLY)
{
    setenv("GPUPOOL_IDLE_RELEASE", "0", 1);
    cache_one_offs();
    struct kernels kernels = load_kernels();
    void *block = allocate(64 * MIB);
    sim_stall("cuLaunchKernel", SIM_ON_ENTRY);
    pthread_t launcher = start_thread(launch_endless_kernel, &kernels);
    sim_await_stall();
    OK(cudaFreeAsync(block, new_stream()));
    size_t with_cache = sim_free_bytes(0);
    clock_sleep(100 * MILLISECOND);
    EXPECT(sim_free_bytes(0), with_cache);
    sim_resume();
    OK(pthread_join(launcher, NULL));
    open_gate(kernels);
    EVENTUALLY(sim_free_bytes(0) > with_cache);
}
