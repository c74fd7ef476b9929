/* The ends of contexts and of processes. */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenario.h"

/* Leaves a live block, a cached segment and a pending free behind. */
static void *use_the_pool(void)
{
    struct kernels kernels = load_kernels();
    cudaStream_t stream = new_stream();
    void *blocks[] = {allocate(100), allocate(4 * MIB), allocate(4 * MIB)};
    for (unsigned i = 0; i < 3; i++) {
        fill_after(kernels, NULL, blocks[i], i, 0);
        expect_filled(blocks[i], i);
    }
    free_block(blocks[1]);
    OK(cudaFreeAsync(blocks[2], stream));
    return blocks[0];
}

SCENARIO(a_reset_takes_every_block_with_it, BARE_AND_POOLED)
{
    for (int round = 0; round < 3; round++) {
        void *stale = use_the_pool();
        OK(cudaDeviceReset());
        EXPECT(cudaFree(stale), cudaErrorInvalidValue);
    }
}

SCENARIO(only_the_last_release_ends_the_primary_context, BARE_AND_POOLED)
{
    CUcontext primary;
    CUdeviceptr address;
    OK(CU(cuInit)(0));
    for (int round = 0; round < 2; round++) {
        OK(CU(cuDevicePrimaryCtxRetain)(&primary, 0));
        OK(CU(cuDevicePrimaryCtxRetain)(&primary, 0));
        OK(CU(cuCtxSetCurrent)(primary));
        CUdeviceptr blocks[3];
        for (int i = 0; i < 3; i++)
            OK(CU(cuMemAlloc_v2)(&blocks[i], 100));

        OK(CU(cuDevicePrimaryCtxRelease_v2)(0));
        OK(CU(cuMemFree_v2)(blocks[1]));
        OK(CU(cuMemsetD8_v2)(blocks[2], 1, 100));

        OK(round ? CU(cuDevicePrimaryCtxRelease)(0) : CU(cuDevicePrimaryCtxRelease_v2)(0));
        EXPECT(CU(cuMemAlloc_v2)(&address, 100), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    }
}

SCENARIO(destroying_a_context_spares_the_others, BARE_AND_POOLED)
{
    void *survivor = allocate(100);
    void *neighbour = allocate(100);
    OK(cudaMemset(survivor, 0x33, 100));
    EXPECT(CU(cuCtxDestroy_v2)(current_context()), CUDA_ERROR_INVALID_CONTEXT);
    for (int way = 0; way < 2; way++) {
        CUcontext doomed = new_context();
        void *stale = use_the_pool();
        OK(way ? CU(cuCtxDetach)(doomed) : CU(cuCtxDestroy_v2)(doomed));
        EXPECT(CU(cuMemFree_v2)((CUdeviceptr)stale), CUDA_ERROR_INVALID_VALUE);
    }
    free_block(neighbour);
    expect_filled(survivor, 0x33333333);
}

#if CUDA_VERSION >= 12040

SCENARIO(a_green_contexts_memory_is_the_primarys, BARE_AND_POOLED | WAITING_FREES)
{
    struct kernels kernels = load_kernels();
    cudaStream_t primarys_stream = new_stream();
    CUgreenCtx green = new_green_context();
    CUcontext converted;
    CUdeviceptr blocks[2];
    OK(CU(cuCtxFromGreenCtx)(&converted, green));
    OK(CU(cuCtxPushCurrent_v2)(converted));
    OK(CU(cuMemAlloc_v2)(&blocks[0], 4 * MIB));
    OK(CU(cuMemAlloc_v2)(&blocks[1], 4 * MIB));

    fill_slowly(kernels, primarys_stream, (void *)blocks[0], 1);
    OK(CU(cuMemFree_v2)(blocks[0]));
    OK(CU(cuStreamQuery)(primarys_stream));

    OK(CU(cuCtxPopCurrent_v2)(&converted));
    OK(CU(cuGreenCtxDestroy)(green));
    OK(cudaMemset((void *)blocks[1], 1, 4 * MIB));
    free_block((void *)blocks[1]);
}

#endif

static _Atomic bool churn_ends;

static void churn(void *unused)
{
    void *block;
    bool is_logged = getenv("GPUPOOL_LOG");
    while (!churn_ends && cudaMalloc(&block, 4 * MIB) == cudaSuccess &&
           cudaFree(block) == cudaSuccess)
        if (is_logged) /* or the log would take long to check */
            clock_sleep(10 * MICROSECOND);
}

static void expect_clean_exit(pid_t child)
{
    int status = -1;
    EXPECT(waitpid(child, &status, 0), child);
    OK(status);
}

SCENARIO(a_forked_child_gets_errors_and_never_hangs, BARE_AND_POOLED)
{
    __typeof__(cuMemAlloc_v2) *driver_allocate = CU(cuMemAlloc_v2);
    __typeof__(cuMemFree_v2) *driver_free = CU(cuMemFree_v2);
    CUdeviceptr inherited = (CUdeviceptr)allocate(4 * MIB);
    const char *forks = getenv("SCENARIO_FORKS");
    pthread_t threads[] = {start_thread(churn, NULL), start_thread(churn, NULL)};
    for (long i = forks ? strtol(forks, NULL, 10) : 300; i > 0; i--) {
        pid_t child = fork();
        if (child == 0) {
            CUdeviceptr address;
            EXPECT(driver_allocate(&address, 4 * MIB), CUDA_ERROR_NOT_INITIALIZED);
            EXPECT(driver_free(inherited), CUDA_ERROR_NOT_INITIALIZED);
            _exit(0);
        }
        expect_clean_exit(child);
    }
    /* The bare driver can crash in an exit amid their calls. */
    churn_ends = true;
    for (size_t i = 0; i < 2; i++)
        OK(pthread_join(threads[i], NULL));
    free_block((void *)inherited);
}

SCENARIO(a_child_forked_before_cuda_starts_has_its_own_pool, BARE_AND_POOLED)
{
    driver_symbol("cuMemAlloc_v2");
    pid_t child = fork();
    if (child == 0)
        use_the_pool();
    else
        expect_clean_exit(child);
}

static void *freed_at_exit;

static void free_after_the_runtime_has_gone(void)
{
    EXPECT(cudaFree(freed_at_exit), cudaErrorCudartUnloading);
}

__attribute__((destructor)) static void free_from_a_destructor(void)
{
    CUresult result = freed_at_exit ? CU(cuMemFree_v2)((CUdeviceptr)freed_at_exit) : CUDA_SUCCESS;
    EXPECT(result == CUDA_SUCCESS || result == CUDA_ERROR_DEINITIALIZED, true);
}

SCENARIO(exit_with_live_blocks_and_late_frees, BARE_AND_POOLED)
{
    OK(atexit(free_after_the_runtime_has_gone));
    freed_at_exit = use_the_pool();
}
