/* Usage: scenarios NAME, or scenarios --list. */
#include "scenario.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct {
    const char *name;
    enum audience audience;
    void (*run)(void);
} scenarios[128];
static size_t scenario_count;

void scenario_register(const char *name, enum audience audience, void (*run)(void))
{
    scenarios[scenario_count].name = name;
    scenarios[scenario_count].audience = audience;
    scenarios[scenario_count++].run = run;
}

int main(int argc, char **argv)
{
    bool listing = argc == 2 && strcmp(argv[1], "--list") == 0;
    for (size_t i = 0; argc == 2 && i < scenario_count; i++) {
        if (listing) {
            printf("%s %s\n", scenarios[i].name,
                   scenarios[i].audience == POOLED_ONLY ? "pooled" : "both");
        } else if (strcmp(argv[1], scenarios[i].name) == 0) {
            scenarios[i].run();
            return 0;
        }
    }
    return listing ? 0 : 2;
}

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

void free_block(void *block)
{
    OK(cudaFree(block));
}

size_t free_on_card(void)
{
    size_t free_bytes = 0;
    size_t total = 0;
    OK(cudaMemGetInfo(&free_bytes, &total));
    return free_bytes;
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
