/* Allocation, figures and scopes, on any driver. */
#include <stddef.h>
#include <stdlib.h>

#include "api.h"

SCENARIO(the_api_works_before_the_runtime_and_leaves_no_context_current, BARE_AND_POOLED)
{
    char *block = take(MIB, 0);
    char *pinned = take(MIB, GPUPOOL_PINNED);
    OK(gpupool_free(take(MIB, GPUPOOL_PINNED | GPUPOOL_DEDICATED)));
    OK(gpupool_free(take(MIB, GPUPOOL_DEDICATED)));
    EXPECT(current_context(), NULL);
    OK(cudaMemcpy(block, memset(pinned, 3, MIB), MIB, cudaMemcpyHostToDevice));
    expect_filled(block, 0x03030303);
    OK(cudaFree(block));
    OK(cudaFreeHost(pinned));
    OK(gpupool_free(allocate(MIB)));
    OK(gpupool_free(allocate_pinned(MIB, 0)));
}

SCENARIO(each_refusal_has_its_status_a_message_and_no_stale_error, BARE_AND_POOLED | WHOLE_CARD)
{
    int count = 0;
    allocate(1);
    OK(gpupool_device_count(&count));
    expect_refusal(1, -1, 0, GPUPOOL_NO_SUCH_DEVICE, "no device -1");
    expect_refusal(1, count, 0, GPUPOOL_NO_SUCH_DEVICE, "the process sees");
    expect_refusal(0, count, GPUPOOL_PINNED, GPUPOOL_NO_SUCH_DEVICE, "the process sees");
    expect_refusal(1, 0, 8, GPUPOOL_INVALID_ARGUMENT, "gpupool_alloc: unknown flags");
    for (unsigned flags = 0; flags <= (GPUPOOL_WAIT | GPUPOOL_DEDICATED); flags += GPUPOOL_WAIT) {
        expect_refusal(1536 * GIB, 0, flags, GPUPOOL_OUT_OF_MEMORY, "1.50 TiB on device 0");
        expect_refusal(SIZE_MAX, 0, flags, GPUPOOL_OUT_OF_MEMORY, "out of memory");
    }
    EXPECT(take(0, 0), NULL);
    EXPECT_FAILURE(gpupool_alloc(NULL, 1, 0, 0), GPUPOOL_INVALID_ARGUMENT, "null");
    EXPECT(gpupool_device_count(NULL), GPUPOOL_INVALID_ARGUMENT);
    EXPECT(gpupool_frees_are_deferred(NULL), GPUPOOL_INVALID_ARGUMENT);
    EXPECT(gpupool_memory_info(0, NULL, NULL), GPUPOOL_INVALID_ARGUMENT);
    EXPECT(gpupool_stats(0, NULL, 8), GPUPOOL_INVALID_ARGUMENT);
    EXPECT(gpupool_trim(count, NULL), GPUPOOL_NO_SUCH_DEVICE);
    OK(cudaGetLastError());
}

SCENARIO(a_wrong_free_is_caught_and_harms_no_neighbour, BARE_AND_POOLED)
{
    OK(gpupool_free(NULL));
    for (unsigned flags = 0; flags < 8; flags++) {
        char *block = take(KIB, flags);
        char *neighbour = take(KIB, flags);
        EXPECT(gpupool_free(block + 1), GPUPOOL_NOT_ALLOCATED);
        OK(gpupool_free(block));
        EXPECT_FAILURE(gpupool_free(block), GPUPOOL_NOT_ALLOCATED, "it has been freed");
        OK(cudaMemset(neighbour, 1, KIB));
        OK(gpupool_free(neighbour));
    }
    EXPECT(gpupool_free(&(int){0}), GPUPOOL_NOT_ALLOCATED);
    OK(cudaGetLastError());
}

SCENARIO(the_api_and_the_runtime_share_one_pool_and_its_figures, POOLED_ONLY | WHOLE_CARD)
{
    size_t released = 1;
    setenv("GPUPOOL_MAX_STRANDED", "1%", 1);
    keep_the_cache();
    OK(gpupool_trim(0, &released));
    EXPECT(released + statistics_of(0).held, 0);
    void *first = allocate(8 * MIB);
    free_block(first);
    EXPECT(take(6 * MIB, 0), first);
    OK(gpupool_free(take(16 * MIB, 0)));
    OK(gpupool_free(take(4 * MIB, GPUPOOL_PINNED)));
    take(2 * MIB, GPUPOOL_PINNED | GPUPOOL_DEDICATED);
    expect_refusal(SIZE_MAX, 0, 0, GPUPOOL_OUT_OF_MEMORY, "");
    OK(gpupool_free(take(10 * MIB, 0)));

    gpupool_statistics seen = statistics_of(0);
    gpupool_statistics expected = {.live = 6 * MIB,
                                   .held = 18 * MIB,
                                   .cached = 10 * MIB,
                                   .stranded = 2 * MIB,
                                   .peak_live = 22 * MIB,
                                   .peak_held = 24 * MIB,
                                   .allocations = 5,
                                   .hits = 1,
                                   .frees = 3,
                                   .retries = 1,
                                   .failures = 1,
                                   .pinned_live = 2 * MIB,
                                   .pinned_held = 6 * MIB,
                                   .pinned_cached = 4 * MIB};
    for (size_t i = 0; i < sizeof seen / sizeof(uint64_t); i++)
        EXPECT(((uint64_t *)&seen)[i], ((uint64_t *)&expected)[i]);
    OK(gpupool_trim(0, &released));
    EXPECT(released, 14 * MIB);
    EXPECT(statistics_of(0).held + statistics_of(0).pinned_held, 10 * MIB);
}

SCENARIO(older_and_newer_programs_get_the_figures_that_they_have_room_for, POOLED_ONLY)
{
    uint64_t words[sizeof(gpupool_statistics) / sizeof(uint64_t) + 2];
    size_t last = sizeof words / sizeof *words - 1;
    take(MIB, 0);
    memset(words, 0xff, sizeof words);
    OK(gpupool_stats(0, (gpupool_statistics *)words, offsetof(gpupool_statistics, held)));
    EXPECT(words[0], MIB);
    EXPECT(words[1], -1);
    OK(gpupool_stats(0, (gpupool_statistics *)words, last * sizeof *words));
    EXPECT(words[last - 1], 0);
    EXPECT(words[last], -1);
}

SCENARIO(a_dedicated_block_takes_no_cache_and_leaves_none, POOLED_ONLY)
{
    keep_the_cache();
    void *cached = take(8 * MIB, 0);
    OK(gpupool_free(cached));
    void *dedicated = take(8 * MIB, GPUPOOL_DEDICATED);
    EXPECT(dedicated == cached, false);
    EXPECT(statistics_of(0).held, 16 * MIB);
    OK(gpupool_free(dedicated));
    EXPECT(statistics_of(0).held, 8 * MIB);
}

SCENARIO(a_trim_finishes_deferred_frees_and_takes_the_initial_segment, POOLED_ONLY)
{
    int deferred = 0;
    size_t released = 0;
    defer_frees();
    setenv("GPUPOOL_INITIAL", "64M", 1);
    OK(gpupool_frees_are_deferred(&deferred));
    EXPECT(deferred, 1);
    struct kernels kernels = load_kernels();
    void *block = take(8 * MIB, 0);
    fill_behind_gate(kernels, new_stream(), block, 1);
    OK(gpupool_free(block));
    EXPECT(statistics_of(0).pending, 8 * MIB);
    open_gate(kernels);
    OK(gpupool_trim(0, &released));
    EXPECT(released, 64 * MIB);
}

static void free_once_someone_retries(void *block)
{
    uint64_t before = statistics_of(0).retries;
    EVENTUALLY(statistics_of(0).retries > before + 10);
    OK(gpupool_free(block));
}

SCENARIO(an_allocation_can_wait_for_another_threads_free, POOLED_ONLY)
{
    size_t free_bytes = 0;
    size_t total = 0;
    int deferred = 1;
    setenv("GPUPOOL_LIMIT", "100M", 1);
    void *held = allocate(60 * MIB);
    OK(gpupool_frees_are_deferred(&deferred));
    OK(gpupool_memory_info(0, &free_bytes, &total));
    EXPECT(deferred, 0);
    EXPECT(free_bytes, 40 * MIB);
    EXPECT(total, 100 * MIB);
    for (unsigned flags = 0; flags <= GPUPOOL_DEDICATED; flags += GPUPOOL_DEDICATED) {
        expect_refusal(60 * MIB, 0, flags, GPUPOOL_OUT_OF_MEMORY, "60 MiB on device 0");
        pthread_t other = start_thread(free_once_someone_retries, held);
        held = take(60 * MIB, flags | GPUPOOL_WAIT);
        OK(pthread_join(other, NULL));
    }
    uint64_t retries = statistics_of(0).retries;
    expect_refusal(102 * MIB, 0, GPUPOOL_WAIT, GPUPOOL_OUT_OF_MEMORY, "102 MiB");
    EXPECT(statistics_of(0).retries < retries + 5, true);

    OK(gpupool_set_wait_limit(50));
    uint64_t began = clock_now();
    expect_refusal(60 * MIB, 0, GPUPOOL_WAIT, GPUPOOL_OUT_OF_MEMORY, "60 MiB");
    EXPECT(clock_now() - began >= 50 * MILLISECOND, true);
}

SCENARIO(the_api_follows_the_threads_context_and_outlives_a_reset, BARE_AND_POOLED)
{
    CUcontext owner = NULL;
    take(MIB, 0);
    OK(cudaFree(NULL));
    OK(cudaDeviceReset());
    void *block = take(MIB, 0);
    OK(cudaMemset(block, 4, MIB));
    expect_filled(block, 0x04040404);

    CUcontext own = new_context();
    block = take(MIB, 0);
    OK(CU(cuPointerGetAttribute)((void *)&owner, CU_POINTER_ATTRIBUTE_CONTEXT, (CUdeviceptr)block));
    EXPECT(owner, own);
    EXPECT(current_context(), own);
}

SCENARIO(a_faulted_device_is_unusable, POOLED_ONLY)
{
    struct kernels kernels = load_kernels();
    void *block = take(MIB, 0);
    fill_after(kernels, NULL, (void *)8, 1, 0);
    EXPECT_FAILURE(gpupool_free(block), GPUPOOL_DEVICE_UNUSABLE, "CUDA error 700");
    expect_refusal(MIB, 0, 0, GPUPOOL_DEVICE_UNUSABLE, "CUDA error 700");
}

static void allocate_in_no_scope(void *unused)
{
    EXPECT_FAILURE(gpupool_scope_pop(), GPUPOOL_INVALID_ARGUMENT, "in no scope");
    EXPECT(strlen(gpupool_message()) > 0, true);
    allocate(2 * MIB);
    OK(gpupool_scope_push("left open"));
}

/* tests/checks.py reads its log. */
SCENARIO(scopes_nest_and_belong_to_their_thread, POOLED_ONLY | WHOLE_CARD)
{
    char too_long[512] = "";
    OK(gpupool_scope_push("train"));
    allocate(32 * MIB);
    OK(gpupool_scope_push("a/<b>\"\n\xff"));
    take(16 * MIB, 0);
    run_on_another_thread(allocate_in_no_scope, NULL);
    EXPECT(*gpupool_message(), '\0');
    OK(gpupool_scope_pop());
    memset(too_long, 'x', sizeof too_long - sizeof "train");
    EXPECT_FAILURE(gpupool_scope_push(too_long), GPUPOOL_INVALID_ARGUMENT, "over 511 bytes");
    OK(gpupool_scope_push(too_long + 1));
    OK(gpupool_free(take(1, 0)));
    OK(gpupool_scope_pop());
    EXPECT(gpupool_scope_push(""), GPUPOOL_INVALID_ARGUMENT);
    EXPECT(gpupool_scope_push(NULL), GPUPOOL_INVALID_ARGUMENT);
    take(8 * MIB, 0);
    OK(gpupool_scope_pop());
    EXPECT(gpupool_scope_pop(), GPUPOOL_INVALID_ARGUMENT);
    take(4 * MIB, 0);
    OK(gpupool_scope_push("huge"));
    expect_refusal(1536 * GIB, 0, 0, GPUPOOL_OUT_OF_MEMORY, "");
}
