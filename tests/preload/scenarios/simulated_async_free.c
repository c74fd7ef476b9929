/* A block that was freed on a stream, while another thread is stopped in a call on its event. */
#include <stdlib.h>

#include "scenario.h"

static void ask_for_free_memory(void *unused)
{
    free_on_card();
}

/* The one that stops may be the background thread instead, which does as well. */
static pthread_t free_and_stop_another_thread(void *block, cudaStream_t stream,
                                              enum sim_moment moment)
{
    sim_stall("cuEventQuery", moment);
    OK(cudaFreeAsync(block, stream));
    pthread_t asker = start_thread(ask_for_free_memory, NULL);
    sim_await_stall();
    return asker;
}

static void let_go(pthread_t asker)
{
    sim_resume();
    OK(pthread_join(asker, NULL));
}

SCENARIO(a_block_is_reused_while_another_thread_asks_after_it, POOLED_ONLY)
{
    keep_the_cache();
    void *block = allocate(4 * MIB);
    pthread_t asker = free_and_stop_another_thread(block, new_stream(), SIM_ON_ENTRY);
    EXPECT(allocate(4 * MIB), block);
    EXPECT(sim_calls("cuEventDestroy_v2"), 0);
    let_go(asker);
    EVENTUALLY(sim_calls("cuEventDestroy_v2") == 1);
    /* The late answer has not freed it a second time. */
    EXPECT(allocate(4 * MIB) == block, false);
    free_block(block);
}

SCENARIO(a_block_counts_as_free_while_another_thread_has_a_stale_answer, POOLED_ONLY)
{
    setenv("GPUPOOL_LIMIT", "100M", 1);
    keep_the_cache();
    struct kernels kernels = load_kernels();
    cudaStream_t stream = new_stream();
    void *block = allocate(40 * MIB);
    fill_behind_gate(kernels, stream, block, 1);
    pthread_t asker = free_and_stop_another_thread(block, stream, SIM_ON_RETURN);
    EXPECT(free_on_card(), 60 * MIB);
    open_gate(kernels);
    OK(cudaStreamSynchronize(stream));
    EXPECT(free_on_card(), 100 * MIB);
    let_go(asker);
    EXPECT(allocate(40 * MIB), block);
}

/* A miss looks at only eight unfinished frees, so a block behind them would be passed over. */
SCENARIO(a_stale_answer_does_not_put_a_block_behind_later_ones, POOLED_ONLY)
{
    keep_the_cache();
    struct kernels early = load_kernels();
    struct kernels late = load_kernels();
    cudaStream_t streams[] = {new_stream(), new_stream()};
    void *block = allocate(40 * MIB);
    void *later[8];
    for (size_t i = 0; i < 8; i++)
        later[i] = allocate(100);
    /* Past the background thread's first round, which would find the block by itself. */
    clock_sleep(20 * MILLISECOND);
    fill_behind_gate(early, streams[0], block, 1);
    fill_behind_gate(late, streams[1], NULL, 0);
    pthread_t asker = free_and_stop_another_thread(block, streams[0], SIM_ON_RETURN);
    free_on_card();
    for (size_t i = 0; i < 8; i++)
        OK(cudaFreeAsync(later[i], streams[1]));
    let_go(asker);
    open_gate(early);
    OK(cudaStreamSynchronize(streams[0]));
    EXPECT(allocate(40 * MIB), block);
    open_gate(late);
}

static void *wanted;

static void expect_the_wanted_block(void *unused)
{
    EXPECT(allocate(4 * MIB), wanted);
}

SCENARIO(a_miss_takes_a_block_that_another_thread_settled_meanwhile, POOLED_ONLY)
{
    keep_the_cache();
    struct kernels kernels = load_kernels();
    cudaStream_t stuck = new_stream();
    void *early = allocate(4 * MIB);
    wanted = allocate(4 * MIB);
    fill_behind_gate(kernels, stuck, early, 1);
    /* Past the background thread's first round, so that it is the miss that stops. */
    clock_sleep(20 * MILLISECOND);
    sim_stall("cuEventQuery", SIM_ON_RETURN);
    OK(cudaFreeAsync(early, stuck));
    OK(cudaFreeAsync(wanted, new_stream()));
    pthread_t miss = start_thread(expect_the_wanted_block, NULL);
    sim_await_stall();
    free_on_card();
    let_go(miss);
    open_gate(kernels);
}

SCENARIO(a_blocks_context_may_die_while_another_thread_asks_after_it, POOLED_ONLY)
{
    keep_the_cache();
    cudaStream_t stream = new_stream();
    CUcontext owner = new_context();
    void *block = allocate(4 * MIB);
    OK(CU(cuCtxPopCurrent_v2)(&owner));
    pthread_t asker = free_and_stop_another_thread(block, stream, SIM_ON_ENTRY);
    OK(CU(cuCtxDestroy_v2)(owner));

    /* A successor takes over the dead context's record, and must not get the late answer. */
    new_context();
    block = allocate(4 * MIB);
    let_go(asker);
    EVENTUALLY(sim_calls("cuEventDestroy_v2") == 1);
    EXPECT(allocate(4 * MIB) == block, false);
    free_block(block);
}
