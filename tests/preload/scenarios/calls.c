/* The calls that scenarios share. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "scenario.h"

void expect_equal(long long actual, long long expected, const char *text, const char *file,
                  int line)
{
    if (actual == expected)
        return;
    fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", file, line, text, actual, expected);
    _Exit(1);
}

void *driver_symbol(const char *name)
{
    void *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    expect_equal(function != NULL, true, name, __FILE__, __LINE__);
    return function;
}

void *allocate(size_t size)
{
    void *block = NULL;
    OK(cudaMalloc(&block, size));
    return block;
}

void *allocate_pinned(size_t size, unsigned flags)
{
    void *block = NULL;
    OK(cudaHostAlloc(&block, size, flags));
    return block;
}

void free_block(void *block)
{
    OK(cudaFree(block));
}

void expect_whole_card(void)
{
    expect_equal(!getenv("SCENARIO_SHARES_CARD"), true, "the scenario's WHOLE_CARD", __FILE__,
                 __LINE__);
}

size_t free_on_card(void)
{
    /* Under a limit, the answer is what the limit leaves. */
    if (!getenv("GPUPOOL_LIMIT"))
        expect_whole_card();
    size_t free_bytes = 0;
    size_t total = 0;
    OK(cudaMemGetInfo(&free_bytes, &total));
    return free_bytes;
}

void keep_the_cache(void)
{
    setenv("GPUPOOL_IDLE_RELEASE", "never", 1);
    setenv("GPUPOOL_HEADROOM", "0", 1);
}

void cache_one_offs(void)
{
    setenv("GPUPOOL_MAX_CACHED", "unlimited", 1);
    setenv("GPUPOOL_HEADROOM", "0", 1);
}

void defer_frees(void)
{
    setenv("GPUPOOL_FREE", "deferred", 1);
}

void cache_all_but(size_t spared)
{
    free_block(allocate(free_on_card() - spared));
}

cudaStream_t new_stream(void)
{
    cudaStream_t stream = NULL;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

CUcontext current_context(void)
{
    CUcontext context = NULL;
    OK(CU(cuCtxGetCurrent)(&context));
    return context;
}

CUcontext new_context(void)
{
    CUcontext context = NULL;
    OK(CU(cuInit)(0));
    OK(CU(cuCtxCreate_v2)(&context, 0, 0));
    return context;
}

cudaError_t end_capture(cudaStream_t stream)
{
    cudaGraph_t graph;
    return cudaStreamEndCapture(stream, &graph);
}

void expect_filled(const void *block, unsigned word)
{
    unsigned words[FILLED_WORDS];
    OK(cudaMemcpy(words, block, sizeof words, cudaMemcpyDeviceToHost));
    for (size_t i = 0; i < FILLED_WORDS; i++)
        EXPECT(words[i], word);
}

struct thread_start {
    CUcontext context;
    void (*run)(void *);
    void *argument;
};

static void *thread_main(void *pointer)
{
    struct thread_start start = *(struct thread_start *)pointer;
    free(pointer);
    OK(CU(cuCtxSetCurrent)(start.context));
    start.run(start.argument);
    return NULL;
}

pthread_t start_thread(void (*run)(void *), void *argument)
{
    pthread_t thread;
    struct thread_start *start = malloc(sizeof *start);
    *start = (struct thread_start){current_context(), run, argument};
    OK(pthread_create(&thread, NULL, thread_main, start));
    return thread;
}

void run_on_another_thread(void (*run)(void *), void *argument)
{
    OK(pthread_join(start_thread(run, argument), NULL));
}

#if CUDA_VERSION >= 12040
CUgreenCtx new_green_context(void)
{
    CUdevResource whole;
    CUdevResource part;
    unsigned parts = 1;
    CUdevResourceDesc description;
    CUgreenCtx green;
    OK(CU(cuDeviceGetDevResource)(0, &whole, CU_DEV_RESOURCE_TYPE_SM));
    OK(CU(cuDevSmResourceSplitByCount)(&part, &parts, &whole, NULL, 0, 16));
    OK(CU(cuDevResourceGenerateDesc)(&description, &part, 1));
    OK(CU(cuGreenCtxCreate)(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    return green;
}
#endif

bool has_gpupool(void)
{
    return dlsym(RTLD_DEFAULT, "gpupool_stats");
}

bool pools(void)
{
    const char *mode = getenv("GPUPOOL_MODE");
    return has_gpupool() && !(mode && strcmp(mode, "observe") == 0);
}

gpupool_statistics statistics(void)
{
    gpupool_statistics now = {0};
    __auto_type get = (__typeof__(gpupool_stats) *)dlsym(RTLD_DEFAULT, "gpupool_stats");
    if (get)
        OK(get(0, &now, sizeof now));
    return now;
}
