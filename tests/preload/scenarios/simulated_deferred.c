/* GPUPOOL_FREE=deferred, with counted calls, injected faults and a second device. */
#include <stdlib.h>

#include "scenario.h"

SCENARIO(deferred_frees_share_one_ordering, POOLED_ONLY)
{
    void *blocks[8];
    defer_frees();
    keep_the_cache();
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < 8; i++)
            blocks[i] = allocate(4 * MIB);
        for (size_t i = 0; i < 8; i++)
            free_block(blocks[i]);
    }
    EXPECT(sim_calls("cuMemAlloc_v2"), 8);
    EXPECT(sim_calls("cuCtxSynchronize"), 0);
    EXPECT(sim_calls("cuCtxWaitEvent") <= 1, true);
}

/* The simulated runtime aborts if a block comes back too soon. */
SCENARIO(deferred_blocks_stay_safe_when_an_event_call_fails, POOLED_ONLY)
{
    const char *calls[] = {"cuEventCreate", "cuCtxRecordEvent", "cuCtxWaitEvent", "cuEventQuery"};
    defer_frees();
    struct kernels kernels = load_kernels();
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        sim_fail("cuCtxWaitEvent", 0, i == 3, CUDA_ERROR_UNKNOWN);
        sim_fail(calls[i], 0, 1, CUDA_ERROR_UNKNOWN);
        void *block = allocate(4 * MIB);
        fill_slowly(kernels, new_stream(), block, 1);
        free_block(block);
        allocate(4 * MIB);
        OK(cudaDeviceSynchronize());
        allocate(4 * MIB);
    }
}

SCENARIO(deferred_frees_wait_to_keep_the_cache_within_its_cap, POOLED_ONLY)
{
    defer_frees();
    keep_the_cache();
    struct kernels kernels = load_kernels();
    cudaStream_t busy = new_stream();
    size_t at_first = sim_free_bytes(0);
    for (size_t size = 100 * MIB; size <= 200 * MIB; size += 10 * MIB) {
        fill_slowly(kernels, busy, NULL, 0);
        free_block(allocate(size));
        size_t cap = size * 3 / 2 + 64 * MIB;
        /* The background thread may have been first to the surplus. This waits for it. */
        if (at_first - sim_free_bytes(0) > cap)
            free_on_card();
        EXPECT(at_first - sim_free_bytes(0) <= cap, true);
    }
}

SCENARIO(deferred_blocks_go_back_when_the_program_is_idle, POOLED_ONLY)
{
    defer_frees();
    setenv("GPUPOOL_IDLE_RELEASE", "10ms", 1);
    OK(cudaFree(NULL));
    size_t at_first = sim_free_bytes(0);
    free_block(allocate(100 * MIB));
    EVENTUALLY(sim_free_bytes(0) == at_first);
}

SCENARIO(a_miss_in_an_idle_context_makes_room_under_the_cap_first, POOLED_ONLY)
{
    keep_the_cache();
    struct kernels kernels = load_kernels();
    size_t at_first = sim_free_bytes(0);
    free_block(allocate(200 * MIB));
    void *block = allocate(250 * MIB);
    EXPECT(at_first - sim_free_bytes(0), 250 * MIB);

    free_block(block);
    fill_behind_gate(kernels, new_stream(), NULL, 0);
    allocate(300 * MIB);
    EXPECT(at_first - sim_free_bytes(0), 550 * MIB);
    EXPECT(sim_calls("a free that waited"), 0);
}
