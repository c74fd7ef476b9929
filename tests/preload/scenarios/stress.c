/* Threads that allocate, write, swap, check and free blocks, in and out of captures. */
#include <stdatomic.h>
#include <stdlib.h>

#include "../../random.h"
#include "scenario.h"

enum {
    THREADS = 6,
    SLOTS = 24,
    LARGEST_BITS = 22
};

static struct kernels kernels;
static bool has_captures = true;

/* Threads swap blocks through these, so that most are freed by another than their allocator. */
static void *_Atomic slots[SLOTS];

/* A block holds its own address, which no other live block could have written. */
static unsigned mark_of(const void *block)
{
    return (unsigned)((uintptr_t)block / 512);
}

static void *allocate_and_mark(uint64_t *state, cudaStream_t stream)
{
    void *block =
        allocate(FILLED_WORDS * sizeof(unsigned) + (random_size(state, LARGEST_BITS - 4) << 4));
    fill_after(kernels, stream, block, mark_of(block), 0);
    OK(cudaStreamSynchronize(stream));
    return block;
}

/* The late write would spoil the next owner's mark if the block were reused too soon. */
static void check_and_free(uint64_t *state, cudaStream_t stream, void *block)
{
    expect_filled(block, mark_of(block));
    fill_after(kernels, stream, block, 0, (unsigned)random_below(state, 200));
    OK(random_below(state, 3) ? cudaFree(block) : cudaFreeAsync(block, stream));
}

static void work(void *seed)
{
    uint64_t state = (uintptr_t)seed;
    cudaStream_t stream = new_stream();
    cudaStream_t captured = new_stream();
    const char *steps = getenv("SCENARIO_STEPS");
    for (long step = steps ? strtol(steps, NULL, 10) : 1500; step > 0; step--) {
        bool capturing = random_below(&state, 50) == 0 && has_captures;
        if (capturing)
            OK(cudaStreamBeginCapture(captured, cudaStreamCaptureModeRelaxed));
        void *block = allocate_and_mark(&state, stream);
        block = atomic_exchange(&slots[random_below(&state, SLOTS)], block);
        if (block)
            check_and_free(&state, stream, block);
        if (capturing)
            OK(end_capture(captured));
    }
}

static void stress(void)
{
    pthread_t threads[THREADS];
    kernels = load_kernels();
    for (uintptr_t i = 0; i < THREADS; i++)
        threads[i] = start_thread(work, (void *)(i + 1));
    for (size_t i = 0; i < THREADS; i++)
        OK(pthread_join(threads[i], NULL));
}

SCENARIO(stress_with_threads, BARE_AND_POOLED)
{
    stress();
}

SCENARIO(stress_under_a_tight_limit, POOLED_ONLY)
{
    setenv("GPUPOOL_LIMIT", "48M", 1);
    setenv("GPUPOOL_GROW", "8M", 1);
    setenv("GPUPOOL_MAX_STRANDED", "8M", 1);
    setenv("GPUPOOL_OOM_WAIT", "20s", 1);
    stress();
}

SCENARIO(stress_with_mapped_segments_under_a_tight_limit, POOLED_ONLY)
{
    setenv("GPUPOOL_MODE", "fast", 1);
    setenv("GPUPOOL_LIMIT", "1G", 1);
    setenv("GPUPOOL_OOM_WAIT", "20s", 1);
    setenv("GPUPOOL_IDLE_RELEASE", "0", 1);
    allocate(GIB - 40 * MIB);
    stress();
}

SCENARIO(stress_with_spilling, POOLED_ONLY)
{
    setenv("GPUPOOL_LIMIT", "8M", 1);
    setenv("GPUPOOL_SPILL", "1G", 1);
    has_captures = false; /* during which small blocks are not spilled */
    stress();
}

SCENARIO(stress_with_eager_idle_release, POOLED_ONLY)
{
    setenv("GPUPOOL_IDLE_RELEASE", "0", 1);
    stress();
}
