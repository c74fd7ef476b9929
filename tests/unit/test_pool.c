#include <criterion/criterion.h>

#include "fixture.h"
#include "pool/check.h"

static struct fixture f;

static void start(void)
{
    fixture_init(&f, fixture_policy());
}

static void finish(void)
{
    pool_destroy(&f.pool);
}

static uint64_t allocate(size_t request)
{
    return fixture_allocate(&f, request);
}

static uint64_t cache_a_segment(size_t size)
{
    uint64_t address = allocate(size);
    fixture_free(&f, address);
    return address;
}

TestSuite(pool, .init = start, .fini = finish);

Test(pool, takes_the_smallest_hole_that_fits)
{
    uint64_t base = cache_a_segment(64 * MIB);
    size_t sizes[] = {8 * MIB, 2 * MIB, 3 * MIB, 2 * MIB, 5 * MIB, 2 * MIB};
    uint64_t blocks[6];
    for (size_t i = 0; i < 6; i++)
        blocks[i] = allocate(sizes[i]);
    for (size_t i = 0; i < 6; i += 2)
        fixture_free(&f, blocks[i]);

    cr_assert_eq(allocate(4 * MIB), base + 15 * MIB);
    cr_assert_eq(allocate(3 * MIB), base + 10 * MIB);
    cr_assert_eq(allocate(9 * MIB), base + 22 * MIB);
    cr_assert_eq(f.growths, 1);
}

Test(pool, merges_with_both_neighbours)
{
    uint64_t base = cache_a_segment(12 * MIB);
    uint64_t low = allocate(4 * MIB);
    uint64_t middle = allocate(4 * MIB);
    uint64_t high = allocate(4 * MIB);
    fixture_free(&f, low);
    fixture_free(&f, high);
    cr_assert_eq(usage_stranded(&f.usage), 8 * MIB);
    fixture_free(&f, middle);
    cr_assert_eq(f.usage.cached, 12 * MIB);
    cr_assert_eq(allocate(12 * MIB), base);
}

Test(pool, small_requests_share_segments_of_their_own)
{
    cache_a_segment(64 * MIB);
    uint64_t first = allocate(1);
    cr_assert_eq(allocate(MIB), first + 512);
    cr_assert_eq(f.usage.held, 66 * MIB);
    cr_assert_eq(f.usage.cached, 64 * MIB);
    cr_assert_eq(f.usage.live, MIB + 1);
    cr_assert_eq(f.usage.rounding, 511);
}

Test(pool, a_pending_block_is_not_reused_and_can_come_back_to_life)
{
    uint64_t address = allocate(4 * MIB);
    struct block *block = pool_block_at(&f.pool, address);
    pool_begin_free(&f.pool, block);
    cr_assert_eq(f.usage.pending, 4 * MIB);
    cr_assert_null(pool_take_anywhere(&f.pool, 4 * MIB));
    cr_assert_null(pool_evict_all(&f.pool));
    pool_cancel_free(&f.pool, block);
    fixture_check(&f);
    cr_assert_eq(f.usage.live, 4 * MIB);
}

Test(pool, finds_the_segment_around_an_address)
{
    uint64_t address = allocate(4 * MIB);
    cr_assert_null(pool_segment_around(&f.pool, address - 1));
    cr_assert_not_null(pool_segment_around(&f.pool, address + 4 * MIB - 1));
    cr_assert_null(pool_segment_around(&f.pool, address + 4 * MIB));
    cr_assert_null(pool_block_at(&f.pool, address + 512));
    cr_assert_null(pool_block_at(&f.pool, 0));
}

Test(pool, the_budget_keeps_a_small_block_out_of_a_huge_segment)
{
    f.usage.policy.max_stranded = 10 * MIB;
    uint64_t huge = cache_a_segment(GIB);
    cr_assert_neq(allocate(2 * MIB), huge);
    cr_assert_null(pool_take(&f.pool, GIB - 12 * MIB));
    cr_assert_eq(allocate(GIB - 10 * MIB), huge);
    cr_assert_eq(usage_budget_left(&f.usage), 0);
}

Test(pool, the_budget_comes_back_when_the_smallest_block_goes)
{
    cache_a_segment(32 * MIB);
    allocate(20 * MIB);
    uint64_t smallest = allocate(2 * MIB);
    cr_assert_eq(f.usage.at_risk, 30 * MIB);
    fixture_free(&f, smallest);
    cr_assert_eq(f.usage.at_risk, 12 * MIB);
}

Test(pool, the_last_resort_ignores_budget_and_class)
{
    f.usage.policy.max_stranded = 0;
    uint64_t segment = cache_a_segment(64 * MIB);
    cr_assert_null(pool_take(&f.pool, 100));
    cr_assert_eq(pool_take_anywhere(&f.pool, 100)->address, segment);
    fixture_check(&f);
}

Test(pool, a_looser_fit_is_taken_where_the_best_would_pass_the_budget)
{
    f.usage.policy.max_stranded = 60 * MIB;
    uint64_t blocks[] = {allocate(16 * MIB), allocate(64 * MIB)};
    fixture_free(&f, blocks[1]);
    cr_assert_eq(allocate(4 * MIB), blocks[1]);
    fixture_free(&f, blocks[0]);
    cr_assert_eq(allocate(8 * MIB), blocks[1] + 4 * MIB);
}

Test(pool, the_cap_weighs_size_against_age)
{
    f.usage.policy.max_cached = 41 * MIB;
    for (int later_uses = 0; later_uses <= 10; later_uses += 10) {
        uint64_t small = allocate(4 * MIB);
        uint64_t large = allocate(40 * MIB);
        fixture_free(&f, small);
        fixture_free(&f, large);
        for (int i = 0; i < later_uses; i++)
            cache_a_segment(40 * MIB);
        cr_assert_eq(fixture_release(&f, cache_evict_surplus(&f.pool)),
                     (later_uses ? 4 : 40) * MIB);
        fixture_release(&f, pool_evict_all(&f.pool));
    }
}

Test(pool, the_cap_makes_room_for_a_segment_before_it_comes)
{
    cache_a_segment(200 * MIB);
    f.usage.expected = 270 * MIB;
    cr_assert_not_null(cache_surplus(&f.pool), "470 is over 1.5 x 270 + 64");
    f.usage.expected = 272 * MIB;
    cr_assert_null(cache_surplus(&f.pool));
}

Test(pool, the_cap_evicts_the_longest_unused_segments)
{
    f.usage.policy.max_cached = 10 * MIB;
    uint64_t blocks[] = {allocate(4 * MIB), allocate(6 * MIB), allocate(4 * MIB)};
    fixture_free(&f, blocks[1]);
    fixture_free(&f, blocks[0]);
    cr_assert_null(cache_evict_surplus(&f.pool));
    fixture_free(&f, blocks[2]);
    cr_assert_eq(fixture_release(&f, cache_evict_surplus(&f.pool)), 6 * MIB);
}

Test(pool, the_automatic_cap_follows_peak_live)
{
    cache_a_segment(100 * MIB);
    cache_a_segment(114 * MIB);
    cr_assert_null(cache_evict_surplus(&f.pool), "214 is within 1.5 x 114 + 64");
    cache_a_segment(116 * MIB);
    cr_assert_eq(fixture_release(&f, cache_evict_surplus(&f.pool)), 100 * MIB);
}

Test(pool, the_automatic_cap_leaves_room_for_one_grown_segment)
{
    f.usage.policy.grow = 256 * MIB;
    cache_a_segment(2 * MIB);
    cr_assert_eq(f.usage.cached, 256 * MIB);
    cr_assert_null(cache_evict_surplus(&f.pool));
}

Test(pool, one_segment_over_the_cap_does_not_flush_the_others)
{
    f.usage.policy.max_cached = 10 * MIB;
    cache_a_segment(4 * MIB);
    cache_a_segment(12 * MIB);
    cr_assert_eq(fixture_release(&f, cache_evict_surplus(&f.pool)), 12 * MIB);
}

Test(pool, a_segment_expires_after_the_idle_time_unless_it_is_used_again)
{
    f.usage.policy.idle_release = 100;
    uint64_t blocks[] = {allocate(4 * MIB), allocate(6 * MIB)};
    fixture_free(&f, blocks[0]);
    fixture_free(&f, blocks[1]);
    cache_age(&f.pool, 1000);
    cache_a_segment(4 * MIB);
    cache_age(&f.pool, 1099);
    cr_assert_null(cache_surplus(&f.pool));
    cache_age(&f.pool, 1100);
    cr_assert_eq(fixture_release(&f, cache_evict_surplus(&f.pool)), 6 * MIB);
}

Test(pool, the_initial_segment_never_expires)
{
    f.usage.policy.idle_release = 0;
    f.usage.policy.initial = 64 * MIB;
    f.usage.initial_due = true;
    cache_a_segment(100);
    cache_age(&f.pool, 1000);
    cr_assert_eq(fixture_release(&f, cache_evict_surplus(&f.pool)), 2 * MIB);
    cr_assert_eq(f.usage.held, 64 * MIB);
}

Test(pool, small_requests_fill_the_page_of_a_middling_one_as_on_the_driver)
{
    uint64_t page = allocate(MIB + 512);
    cr_assert_eq(allocate(MIB - 512), page + MIB + 512);
}

Test(pool, large_blocks_start_on_host_pages)
{
    uint64_t base = cache_a_segment(16 * MIB);
    allocate(3 * MIB + 1);
    cr_assert_eq(allocate(3 * MIB), base + 3 * MIB + 64 * KIB);
}

Test(pool, only_requested_bytes_belong_to_a_block)
{
    uint64_t address = allocate(1000);
    struct segment *segment = pool_segment_around(&f.pool, address);
    cr_assert_not_null(pool_block_around(segment, address + 999));
    cr_assert_null(pool_block_around(segment, address + 1000));
    cr_assert_null(pool_block_around(segment, address + 1024));
}

static void export_and_free(uint64_t address)
{
    pool_mark_exported(pool_block_at(&f.pool, address));
    fixture_free(&f, address);
}

Test(pool, an_exported_range_is_reused_only_instead_of_a_failure)
{
    cache_a_segment(8 * MIB);
    uint64_t exported = allocate(4 * MIB);
    allocate(4 * MIB);
    export_and_free(exported);
    cr_assert_null(pool_take(&f.pool, 4 * MIB));
    cr_assert_eq(usage_stranded(&f.usage), 4 * MIB);
    cr_assert_eq(pool_take_anywhere(&f.pool, 4 * MIB)->address, exported);
    fixture_check(&f);
}

Test(pool, an_exported_segment_leaves_with_its_last_block)
{
    for (size_t size = 4 * KIB; size <= 4 * MIB; size *= 1024) {
        cache_a_segment(3 * size);
        uint64_t blocks[] = {allocate(size), allocate(size), allocate(size)};
        export_and_free(blocks[1]);
        fixture_free(&f, blocks[0]);
        cr_assert_null(cache_surplus(&f.pool));
        fixture_free(&f, blocks[2]);
        cr_assert_null(pool_take_anywhere(&f.pool, size));
        fixture_release(&f, cache_evict_surplus(&f.pool));
        cr_assert_eq(f.usage.held, 0);
    }
}

Test(pool, a_block_starts_beyond_a_handles_reach_only_instead_of_a_failure)
{
    uint64_t base = cache_a_segment(6 * GIB);
    allocate(4 * GIB - 4 * MIB);
    cr_assert_eq(allocate(4 * MIB), base + 4 * GIB - 4 * MIB);
    cr_assert_null(pool_take(&f.pool, 4 * MIB));
    cr_assert_eq(pool_take_anywhere(&f.pool, 4 * MIB)->address, base + 4 * GIB);
    fixture_check(&f);
}

Test(pool, pools_of_one_device_share_their_usage_but_not_their_blocks)
{
    struct pool other;
    cr_assert(pool_init(&other, &f.usage));
    allocate(100);
    cache_a_segment(8 * MIB);
    cr_assert_null(pool_take_anywhere(&other, 100));
    pool_add_segment(&other, GIB, 4 * MIB, SEGMENT_LARGE);
    cr_assert_eq(f.usage.held, 14 * MIB);
    pool_forget(&f.pool);
    fixture_check(&f);
    cr_assert_eq(f.usage.held, 4 * MIB);
    cr_assert_eq(f.usage.live, 0);
    pool_destroy(&other);
}

Test(pool, the_checker_notices_damage)
{
    cache_a_segment(16 * MIB);
    struct block *block = pool_block_at(&f.pool, allocate(4 * MIB));
    size_t *fields[] = {&f.usage.held,         &f.usage.live,         &f.usage.rounding,
                        &f.usage.pending,      &f.usage.cached,       &f.usage.at_risk,
                        &block->size,          &block->address,       &block->higher->size,
                        &block->segment->size, &block->segment->risk, &block->segment->occupants};
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
        *fields[i] += MIB;
        cr_expect_not_null(check_usage(&f.usage), "field %zu", i);
        *fields[i] -= MIB;
    }
    fixture_check(&f);
}

Test(pool, whole_pages_get_a_segment_of_exactly_their_size)
{
    f.usage.policy.isolates_whole_pages = true;
    uint64_t large = fixture_allocate(&f, 16 * MIB);
    uint64_t exact = fixture_allocate(&f, 8 * MIB);
    fixture_free(&f, large);
    fixture_free(&f, exact);
    cr_assert_null(pool_take(&f.pool, 4 * MIB));
    cr_assert_null(pool_take(&f.pool, 2 * MIB));

    /* What a split leaves is of the right size too, and comes first. */
    cr_assert_eq(fixture_allocate(&f, 8 * MIB - 1), exact);
    cr_assert_eq(fixture_allocate(&f, 8 * MIB - 1), large);
    fixture_free(&f, exact);
    cr_assert_eq(fixture_allocate(&f, 8 * MIB), exact);
    cr_assert_null(pool_take(&f.pool, 8 * MIB));
    cr_assert_eq(pool_take_anywhere(&f.pool, 8 * MIB)->address, large + 8 * MIB);
}

/* Frees the block, and tells whether its segment stays. */
static bool is_kept(uint64_t block)
{
    fixture_free(&f, block);
    return fixture_release(&f, cache_evict_surplus(&f.pool)) == 0;
}

static void pass_rounds(uint64_t *now, int rounds)
{
    for (; rounds > 0; rounds--)
        cache_age(&f.pool, ++*now);
}

Test(pool, a_size_counts_as_reused_only_while_it_is_asked_for_within_the_idle_time)
{
    uint64_t now = 100;
    f.usage.policy.releases_one_offs = true;
    f.usage.policy.idle_release = 8;
    cr_assert_not(is_kept(fixture_allocate(&f, 100 * MIB)));
    pass_rounds(&now, 10);
    cr_assert_not(is_kept(fixture_allocate(&f, 100 * MIB)));

    for (int step = 0; step < 10; step++) {
        pass_rounds(&now, 3);
        uint64_t block = fixture_allocate(&f, 100 * MIB);
        pass_rounds(&now, 3);
        cr_assert(is_kept(block));
    }
    uint64_t long_lived = fixture_allocate(&f, 100 * MIB);
    pass_rounds(&now, 10);
    cr_assert_not(is_kept(long_lived));
}
