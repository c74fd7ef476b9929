/* The program's own handles from cuMemCreate, as part of the cache. */
#include <stdlib.h>
#include <unistd.h>

#include "../../random.h"
#include "buffers.h"
#include "partner.h"

#define LARGE (64 * MIB)

/* Far longer than any pause that a busy machine makes, and still finite. */
static void lengthen_idle_time(void)
{
    setenv("GPUPOOL_HEADROOM", "0", 1);
    setenv("GPUPOOL_IDLE_RELEASE", "600s", 1);
}

SCENARIO(a_handle_is_cached_once_the_program_has_shown_reuse, POOLED_ONLY)
{
    lengthen_idle_time();
    OK(cudaFree(NULL));
    give_back_buffer(take_buffer(LARGE));
    EXPECT(statistics().held, 0);
    struct buffer second = take_buffer(LARGE);
    give_back_buffer(second);
    EXPECT(statistics().cached, LARGE);
    struct buffer third = take_buffer(LARGE);
    EXPECT(third.address, second.address);
    OK(cudaMemset((void *)third.address, 7, LARGE));
    expect_filled((void *)third.address, 0x07070707);
    gpupool_statistics now = statistics();
    EXPECT(now.hits, 1);
    EXPECT(now.live, LARGE);
    EXPECT(now.unpooled, 0);
}

SCENARIO(a_buffer_that_has_outlived_a_reset_can_be_used_when_it_is_taken_again, POOLED_ONLY)
{
    lengthen_idle_time();
    cycle_buffer(4 * MIB);
    struct buffer old = take_buffer(4 * MIB);
    OK(cudaDeviceReset());
    OK(cudaFree(NULL));
    give_back_buffer(old);
    struct buffer again = take_buffer(4 * MIB);
    EXPECT(again.address, old.address);
    OK(cudaMemset((void *)again.address, 7, again.size));
    expect_filled((void *)again.address, 0x07070707);
}

SCENARIO(a_cached_handle_serves_only_its_own_size_and_properties, POOLED_ONLY)
{
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp plain = exportable;
    plain.requestedHandleTypes = CU_MEM_HANDLE_TYPE_NONE;
    keep_the_cache();
    cycle_buffer(4 * MIB);
    uint64_t hits = statistics().hits;
    OK(CU(cuMemCreate)(&handle, 2 * MIB, &exportable, 0));
    OK(CU(cuMemCreate)(&handle, 4 * MIB, &plain, 0));
    EXPECT(statistics().hits, hits);
}

SCENARIO(cached_handles_stay_under_the_cap, POOLED_ONLY)
{
    keep_the_cache();
    setenv("GPUPOOL_MAX_CACHED", "10M", 1);
    cycle_buffer(4 * MIB);
    struct buffer buffers[] = {take_buffer(4 * MIB), take_buffer(4 * MIB), take_buffer(4 * MIB)};
    for (size_t i = 0; i < 3; i++)
        give_back_buffer(buffers[i]);
    EXPECT(statistics().held, 8 * MIB);
}

SCENARIO(cached_handles_count_as_free_under_a_limit_and_make_way, POOLED_ONLY)
{
    keep_the_cache();
    setenv("GPUPOOL_LIMIT", "100M", 1);
    cycle_buffer(LARGE);
    EXPECT(statistics().cached, LARGE);
    size_t free_bytes = 0;
    OK(cudaMemGetInfo(&free_bytes, &(size_t){0}));
    EXPECT(free_bytes, 100 * MIB);
    free_block(allocate(100 * MIB));
    take_buffer(100 * MIB);
}

static size_t most_of_the_card(void)
{
    return size_round_down(free_on_card() / 10 * 7, 2 * MIB);
}

SCENARIO(cached_handles_count_as_free_and_serve_any_allocator_or_neighbour,
         BARE_AND_POOLED | WHOLE_CARD)
{
    keep_the_cache();
    allocate(100);
    struct partner neighbour = partner_start(LIKE_THE_SCENARIO);
    size_t most = most_of_the_card();
    cycle_buffer(most);
    EXPECT(really_free_on_card() < most, pools());
    EXPECT(free_on_card() > most, true);
    free_block(allocate(most));
    cycle_buffer(most);
    OK(partner_allocate(neighbour, most));
    partner_finish(neighbour);
}

SCENARIO(cached_handles_go_back_when_idle, POOLED_ONLY)
{
    cache_one_offs();
    setenv("GPUPOOL_IDLE_RELEASE", "300ms", 1);
    while (cycle_buffer(LARGE), statistics().hits == 0)
        continue;
    EVENTUALLY(statistics().held == 0);
}

SCENARIO(a_handle_that_was_had_for_long_goes_straight_back, POOLED_ONLY)
{
    cache_one_offs();
    setenv("GPUPOOL_IDLE_RELEASE", "200ms", 1);
    cycle_buffer(LARGE);
    struct buffer weights = take_buffer(LARGE);
    clock_sleep(200 * MILLISECOND);
    give_back_buffer(weights);
    EXPECT(statistics().held, 0);
}

SCENARIO(an_engine_that_sleeps_and_wakes_frees_the_card_each_time, BARE_AND_POOLED | WHOLE_CARD)
{
    lengthen_idle_time();
    cache_one_offs();
    allocate(100);
    struct partner other = partner_start(WITHOUT_GPUPOOL);
    size_t most = most_of_the_card();
    struct buffer cache = take_buffer(most);
    for (int round = 0; round < 4; round++) {
        /* Engines release the handle either at once or after the unmap. */
        if (round % 2)
            OK(CU(cuMemRelease)(cache.handle));
        OK(CU(cuMemUnmap)(cache.address, most));
        if (round % 2 == 0)
            OK(CU(cuMemRelease)(cache.handle));
        OK(partner_allocate(other, most));
        OK(partner_free(other));
        give_back_buffer(take_buffer(2 * MIB)); /* so that it does not keep all its addresses */
        OK(CU(cuMemCreate)(&cache.handle, most, &exportable, 0));
        map_buffer(&cache);
    }
    partner_finish(other);
}

static void export(struct buffer buffer)
{
    int file = -1;
    OK(CU(cuMemExportToShareableHandle)(&file, buffer.handle,
                                        CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
    OK(close(file));
}

static void ask_for_its_id(struct buffer buffer)
{
    OK(CU(cuPointerGetAttribute)(&(unsigned long long){0}, CU_POINTER_ATTRIBUTE_BUFFER_ID,
                                 buffer.address));
}

static void map_it_twice(struct buffer buffer)
{
    OK(CU(cuMemAddressReserve)(&buffer.address, buffer.size, 0, 0, 0));
    map_buffer(&buffer);
    OK(CU(cuMemUnmap)(buffer.address, buffer.size));
}

SCENARIO(a_handle_that_others_may_know_is_not_cached, POOLED_ONLY)
{
    void (*const uses[])(struct buffer) = {export, ask_for_its_id, map_it_twice};
    keep_the_cache();
    for (size_t i = 0; i < sizeof uses / sizeof *uses; i++) {
        cycle_buffer(4 * MIB);
        struct buffer buffer = take_buffer(4 * MIB);
        uses[i](buffer);
        give_back_buffer(buffer);
        EXPECT(statistics().held, 0);
    }
}

SCENARIO(a_cached_handle_outlives_a_reset, BARE_AND_POOLED)
{
    keep_the_cache();
    allocate(100);
    cycle_buffer(4 * MIB);
    OK(cudaDeviceReset());
    struct kernels kernels = load_kernels();
    struct buffer buffer = take_buffer(4 * MIB);
    fill_after(kernels, NULL, (void *)buffer.address, 5, 0);
    expect_filled((void *)buffer.address, 5);
}

static void churn_buffers(void *seed)
{
    uint64_t state = (uintptr_t)seed;
    struct buffer buffers[4] = {0};
    unsigned words[4] = {0};
    for (unsigned step = 0; step < 300; step++) {
        size_t slot = random_below(&state, 4);
        if (buffers[slot].size) {
            expect_filled((void *)buffers[slot].address, words[slot]);
            give_back_buffer(buffers[slot]);
        }
        buffers[slot] = take_buffer((1 + random_below(&state, 3)) * 2 * MIB);
        unsigned byte = step % 16 << 4 | (unsigned)(uintptr_t)seed;
        OK(cudaMemset((void *)buffers[slot].address, (int)byte, FILLED_WORDS * sizeof(unsigned)));
        words[slot] = byte * 0x01010101;
    }
}

SCENARIO(threads_churn_handles_amid_idle_releases, BARE_AND_POOLED)
{
    pthread_t threads[4];
    setenv("GPUPOOL_IDLE_RELEASE", "10ms", 1);
    allocate(100);
    for (uintptr_t i = 0; i < 4; i++)
        threads[i] = start_thread(churn_buffers, (void *)(i + 1));
    for (size_t i = 0; i < 4; i++)
        OK(pthread_join(threads[i], NULL));
}
