/* Memory that others need: a buffer that is used once, and the last of the card. */
#include <stdlib.h>

#include "partner.h"

/* As a process without gpupool sees it. */
static struct partner watcher;
static size_t free_at_first;

static void start_watching(void)
{
    watcher = partner_start(WITHOUT_GPUPOOL);
    allocate(100);
    free_at_first = partner_free_on_card(watcher);
}

static size_t taken(void)
{
    return size_left(free_at_first, partner_free_on_card(watcher));
}

static void expect_allocations_to_cost_their_size(void)
{
    size_t before = free_on_card();
    allocate(20 * MIB);
    EXPECT(before - free_on_card(), 20 * MIB);
    allocate(500 * MIB);
    EXPECT(before - free_on_card(), 520 * MIB);
}

SCENARIO(a_large_buffer_that_is_used_once_leaves_with_its_free,
         BARE_AND_POOLED | WHOLE_CARD | ORDINARY_SEGMENTS)
{
    unsetenv("GPUPOOL_INITIAL");
    start_watching();
    free_block(allocate(700 * MIB));
    EXPECT(taken(), 0);
    expect_allocations_to_cost_their_size();
}

SCENARIO(so_does_a_model_of_many_tensors, POOLED_ONLY | WHOLE_CARD)
{
    void *tensors[100];
    start_watching();
    for (size_t i = 0; i < 100; i++)
        tensors[i] = allocate((4 + i % 5 * 2) * MIB);
    for (size_t i = 0; i < 100; i++)
        free_block(tensors[i]);
    EXPECT(taken() <= 32 * MIB, true);
}

SCENARIO(a_size_that_is_asked_for_again_is_kept, POOLED_ONLY | WHOLE_CARD)
{
    setenv("GPUPOOL_IDLE_RELEASE", "1m", 1);
    start_watching();
    free_block(allocate(300 * MIB));
    free_block(allocate(200 * MIB));
    EXPECT(taken(), 200 * MIB);
}

SCENARIO(a_buffer_lowers_the_free_memory_by_its_size_after_a_reused_one,
         BARE_AND_POOLED | WHOLE_CARD | ORDINARY_SEGMENTS)
{
    unsetenv("GPUPOOL_INITIAL");
    setenv("SIM_CAPACITY_MIB", "81920", 1);
    for (int i = 0; i < 3; i++)
        free_block(allocate(700 * MIB));
    expect_allocations_to_cost_their_size();
}

SCENARIO(a_job_that_hands_the_card_over_now_and_then_keeps_nothing, POOLED_ONLY | WHOLE_CARD)
{
    setenv("GPUPOOL_IDLE_RELEASE", "100ms", 1);
    start_watching();
    for (int turn = 0; turn < 3; turn++) {
        free_block(allocate(300 * MIB));
        void *weights = allocate(300 * MIB);
        clock_sleep(400 * MILLISECOND);
        free_block(weights);
        EXPECT(taken(), 0);
    }
}

SCENARIO(the_cache_leaves_the_headroom_free, BARE_AND_POOLED | WHOLE_CARD)
{
    setenv("SIM_CAPACITY_MIB", "81920", 1); /* whose handles are larger than the blocks */
    setenv("GPUPOOL_IDLE_RELEASE", "never", 1);
    start_watching();
    allocate(free_at_first - 1536 * MIB);
    void *blocks[14];
    for (size_t i = 0; i < 14; i++)
        blocks[i] = allocate(100 * MIB);
    for (size_t i = 0; i < 14; i++)
        free_block(blocks[i]);
    OK(partner_allocate(watcher, 1000 * MIB));
}

SCENARIO(it_gives_way_when_another_process_takes_the_rest, POOLED_ONLY | WHOLE_CARD)
{
    setenv("GPUPOOL_IDLE_RELEASE", "never", 1);
    start_watching();
    free_block(allocate(GIB));
    OK(partner_allocate(watcher, free_at_first - GIB - 500 * MIB));
    EVENTUALLY(partner_free_on_card(watcher) > GIB);
}

SCENARIO(an_importer_that_never_closes_keeps_only_its_blocks,
         BARE_AND_POOLED | WHOLE_CARD | ORDINARY_SEGMENTS)
{
    setenv("SIM_CAPACITY_MIB", "81920", 1);
    start_watching();
    for (int round = 0; round < 10; round++) {
        free_block(allocate(700 * MIB));
        void *block = allocate(4 * MIB);
        OK(cudaMemset(block, 1, 4 * MIB));
        partner_expect_filled(watcher, block, 0x01010101, KEEP_STALE);
        size_t segment = 0;
        OK(CU(cuPointerGetAttribute)(&segment, CU_POINTER_ATTRIBUTE_MAPPING_SIZE,
                                     (CUdeviceptr)block));
        EXPECT(segment <= 4 * MIB || getenv("GPUPOOL_INITIAL"), true);
        free_block(block);
    }
}
