/* The cache goes back when the program is quiet, and never in the way of its work. */
#include <stdlib.h>
#include <unistd.h>

#include "partner.h"

#define CACHED (512 * MIB)

static void wait_many_idle_times(void)
{
    clock_sleep(500 * MILLISECOND);
}

static struct partner watcher;
static size_t free_before;

/* This process's own cudaMemGetInfo counts the cache as free, so another one watches the card. */
static void *start_watching(const char *idle_time)
{
    setenv("GPUPOOL_IDLE_RELEASE", idle_time, 1);
    cache_one_offs();
    watcher = partner_start(WITHOUT_GPUPOOL);
    load_kernels();
    free_before = partner_free_on_card(watcher);
    return allocate(CACHED);
}

static bool has_gone_back(void)
{
    return partner_free_on_card(watcher) > free_before - CACHED / 2;
}

SCENARIO(idle_release_can_be_turned_off, POOLED_ONLY | WHOLE_CARD)
{
    free_block(start_watching("never"));
    clock_sleep(1500 * MILLISECOND);
    EXPECT(has_gone_back(), false);
}

SCENARIO(an_async_freed_block_goes_back_with_no_further_call, POOLED_ONLY | WHOLE_CARD)
{
    OK(cudaFreeAsync(start_watching("50ms"), NULL));
    EVENTUALLY(has_gone_back());
}

SCENARIO(idle_release_leaves_a_busy_context_alone, POOLED_ONLY | WHOLE_CARD)
{
    void *block = start_watching("100ms");
    struct kernels kernels = load_kernels();
    cudaStream_t busy = new_stream();
    cudaStream_t other = new_stream();
    free_block(block);
    fill_behind_gate(kernels, busy, NULL, 0);
    wait_many_idle_times();

    /* A free would be waiting for the kernel by now, and this launch behind the free. */
    fill_after(kernels, other, NULL, 0, 0);
    OK(cudaStreamSynchronize(other));
    EXPECT(cudaStreamQuery(busy), cudaErrorNotReady);
    open_gate(kernels);
    EVENTUALLY(has_gone_back());
}

SCENARIO(a_capture_may_outlast_the_idle_time, BARE_AND_POOLED | WHOLE_CARD)
{
    free_block(start_watching("100ms"));
    for (int mode = cudaStreamCaptureModeGlobal; mode <= cudaStreamCaptureModeRelaxed; mode++) {
        cudaStream_t stream = new_stream();
        free_block(allocate(CACHED));
        OK(cudaStreamBeginCapture(stream, (enum cudaStreamCaptureMode)mode));
        wait_many_idle_times();
        OK(end_capture(stream));
        EVENTUALLY(has_gone_back());
    }
}

SCENARIO(idle_release_races_resets_and_dying_contexts, POOLED_ONLY | WHOLE_CARD)
{
    setenv("GPUPOOL_IDLE_RELEASE", "0", 1);
    for (uint64_t round = 0; round < 12; round++) {
        CUcontext context = round % 2 ? new_context() : NULL;
        void *survivor = allocate(4 * MIB);
        OK(cudaMemset(survivor, 0x44, 4 * MIB));
        free_block(allocate(8 * MIB));
        OK(cudaFreeHost(allocate_pinned(MIB, 0)));
        clock_sleep(round * MILLISECOND);
        expect_filled(survivor, 0x44444444);
        OK(context ? (int)CU(cuCtxDestroy_v2)(context) : (int)cudaDeviceReset());
    }
}

static void launch_and_churn(void *kernels)
{
    __typeof__(cuLaunchKernel) *launch = CU(cuLaunchKernel);
    struct fill_arguments nothing = {0};
    void *block;
    while (cudaMalloc(&block, 4 * MIB) == cudaSuccess &&
           launch(kernels, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&nothing}, NULL) == CUDA_SUCCESS &&
           cudaFree(block) == cudaSuccess)
        clock_sleep(7 * MILLISECOND);
}

static void *freed_by_a_destructor;

__attribute__((destructor)) static void free_late(void)
{
    if (freed_by_a_destructor)
        EXPECT(cudaFree(freed_by_a_destructor), cudaErrorCudartUnloading);
}

SCENARIO(exit_amid_threads_idle_releases_and_late_frees, POOLED_ONLY)
{
    setenv("GPUPOOL_IDLE_RELEASE", "0", 1);
    OK(pthread_detach(start_thread(launch_and_churn, load_kernels().fill)));
    freed_by_a_destructor = allocate(100);
    for (size_t size = 8 * MIB; size < 64 * MIB; size += 8 * MIB)
        free_block(allocate(size));
    clock_sleep((uint64_t)getpid() % 16 * MILLISECOND);
}
