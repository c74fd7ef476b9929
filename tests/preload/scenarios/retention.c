/* What gpupool has the default stream-ordered pool keep for a program that takes it again. */
#include <stdio.h>
#include <stdlib.h>

#include "buffers.h"
#include "partner.h"

#define LARGE (256 * MIB)

static size_t as_read_by_program(CUmemPool_attribute attribute)
{
    cuuint64_t bytes = 1;
    OK(CU(cuMemPoolGetAttribute)(default_pool(), attribute, &bytes));
    return bytes;
}

static size_t really_held(void)
{
    cuuint64_t bytes = 0;
    OK(UNHOOKED(cuMemPoolGetAttribute)(default_pool(), CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
                                       &bytes));
    return bytes;
}

static void use(size_t size, int times)
{
    for (void *block; times-- > 0;) {
        OK(cudaMallocAsync(&block, size, NULL));
        OK(cudaFreeAsync(block, NULL));
        OK(cudaDeviceSynchronize());
    }
}

static void start(void)
{
    keep_the_cache();
    allocate(100);
}

SCENARIO(a_stream_ordered_pool_retains_what_is_taken_again_and_no_more, BARE_AND_POOLED)
{
    start();
    use(LARGE, 1);
    EXPECT(really_held(), 0);
    use(LARGE, 1);
    EXPECT(really_held(), pools() ? LARGE : 0);
    use(2 * LARGE, 1);
    EXPECT(really_held(), pools() ? LARGE : 0);
}

SCENARIO(a_stream_ordered_pool_that_is_seldom_used_retains_nothing, POOLED_ONLY)
{
    setenv("GPUPOOL_IDLE_RELEASE", "100ms", 1);
    allocate(100);
    use(LARGE, 1);
    clock_sleep(100 * MILLISECOND);
    use(LARGE, 1);
    EXPECT(really_held(), 0);
}

/* Without a summary or a log, only some calls are watched. */
SCENARIO(a_pool_that_is_churned_after_a_long_calm_retains, HELPER)
{
    void *block;
    start();
    for (int i = 0; i < 2000; i++) {
        OK(cudaMallocAsync(&block, MIB, NULL));
        OK(cudaFreeAsync(block, NULL));
    }
    use(LARGE, 132);
    EXPECT(really_held(), LARGE);
}

SCENARIO(the_program_reads_the_pools_attributes_as_its_own, COMPARED)
{
    start();
    use(LARGE, 3);
    printf("threshold %zu\n", as_read_by_program(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD));
    printf("used %zu\n", as_read_by_program(CU_MEMPOOL_ATTR_USED_MEM_CURRENT));
    printf("most used %zu\n", as_read_by_program(CU_MEMPOOL_ATTR_USED_MEM_HIGH));
    printf("reserved %zu\n", as_read_by_program(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT));
}

SCENARIO(a_threshold_that_the_program_sets_stands, BARE_AND_POOLED)
{
    start();
    use(LARGE, 3);
    for (int round = 0; round < 2; round++) {
        cuuint64_t threshold = round ? 64 * MIB : 0;
        OK(CU(cuMemPoolSetAttribute)(default_pool(), CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                                     &threshold));
        use(LARGE, 3);
        EXPECT(really_held(), threshold);
        EXPECT(as_read_by_program(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD), threshold);
    }
}

SCENARIO(retained_memory_stays_under_the_cap, POOLED_ONLY)
{
    setenv("GPUPOOL_MAX_CACHED", "100M", 1);
    start();
    use(LARGE, 3);
    EXPECT(really_held(), 96 * MIB);
}

SCENARIO(retained_memory_stays_out_of_the_headroom, POOLED_ONLY)
{
    setenv("GPUPOOL_IDLE_RELEASE", "never", 1);
    setenv("GPUPOOL_HEADROOM", "100%", 1);
    allocate(100);
    use(LARGE, 3);
    EXPECT(really_held() <= 32 * MIB, true);
}

SCENARIO(retained_memory_follows_the_programs_need_down_and_goes_when_idle, POOLED_ONLY)
{
    cache_one_offs();
    setenv("GPUPOOL_IDLE_RELEASE", "300ms", 1);
    allocate(100);
    EVENTUALLY((use(LARGE, 1), really_held() == LARGE));
    EVENTUALLY((use(MIB, 1), really_held() == 32 * MIB));
    EXPECT(as_read_by_program(CU_MEMPOOL_ATTR_USED_MEM_HIGH), LARGE);
    EVENTUALLY(really_held() == 0);
}

SCENARIO(retained_memory_counts_as_free_under_a_limit_and_makes_way, POOLED_ONLY)
{
    size_t free_bytes = 0;
    setenv("GPUPOOL_LIMIT", "302M", 1);
    start();
    use(LARGE, 3);
    OK(cudaMemGetInfo(&free_bytes, &(size_t){0}));
    EXPECT(free_bytes, 300 * MIB);
    EXPECT(really_held(), LARGE);
    allocate(300 * MIB);
    EXPECT(really_held(), 0);
}

SCENARIO(retained_memory_counts_as_free_and_serves_any_allocator_or_neighbour,
         BARE_AND_POOLED | WHOLE_CARD)
{
    start();
    struct partner neighbour = partner_start(LIKE_THE_SCENARIO);
    size_t most = size_round_down(free_on_card() / 10 * 7, 32 * MIB);
    use(most, 2);
    EXPECT(really_free_on_card() < most, pools());
    EXPECT(free_on_card() > most, true);
    give_back_buffer(take_buffer(most));
    use(most, 2);
    OK(partner_allocate(neighbour, most));
    partner_finish(neighbour);
}
