#include <criterion/criterion.h>

#include "fixture.h"

static struct fixture f;

static void finish(void)
{
    pool_destroy(&f.pool);
}

static void start_with_initial(size_t initial)
{
    struct policy policy = fixture_policy();
    policy.initial = initial;
    fixture_init(&f, policy);
}

#define EXPECT_LADDER(request, ...) \
    expect_ladder(request, (size_t[]){__VA_ARGS__}, sizeof(size_t[]){__VA_ARGS__} / sizeof(size_t))

static void expect_ladder(size_t request, const size_t *sizes, size_t count)
{
    struct growth growth = growth_plan(&f.pool, request);
    for (size_t i = 0; i < count; i++) {
        cr_assert_eq(growth.size, sizes[i], "try %zu is %zu", i, growth.size);
        cr_assert_eq(growth_step_down(&growth, &f.usage.policy), i + 1 < count);
    }
}

TestSuite(growth, .fini = finish);

Test(growth, ten_steps_of_99_percent_then_the_request)
{
    start_with_initial(1000 * MIB);
    EXPECT_LADDER(5 * MIB, 1000 * MIB, 990 * MIB, 980 * MIB, 970 * MIB, 960 * MIB, 950 * MIB,
                  940 * MIB, 930 * MIB, 920 * MIB, 910 * MIB, 900 * MIB, 5 * MIB);
}

Test(growth, never_goes_below_the_request)
{
    start_with_initial(1000 * MIB);
    EXPECT_LADDER(985 * MIB, 1000 * MIB, 990 * MIB, 985 * MIB);
}

Test(growth, follows_the_rate_and_the_count)
{
    start_with_initial(100 * MIB);
    f.usage.policy.retry_rate = 0.5;
    f.usage.policy.retry_count = 2;
    EXPECT_LADDER(2 * MIB, 100 * MIB, 50 * MIB, 24 * MIB, 2 * MIB);
}

Test(growth, asks_for_whole_pages_and_then_for_the_request)
{
    start_with_initial(0);
    EXPECT_LADDER(1, 2 * MIB, 512);
    EXPECT_LADDER(3 * MIB + 1, 4 * MIB, 3 * MIB + 512);
    EXPECT_LADDER(4 * MIB, 4 * MIB);
    EXPECT_LADDER(SIZE_MAX, SIZE_MAX);
    EXPECT_LADDER(SIZE_MAX - MIB, SIZE_MAX - MIB + 1);
}

Test(growth, the_smallest_segment_size_yields_to_the_budget)
{
    start_with_initial(0);
    f.usage.policy.grow = 64 * MIB;
    cr_assert_eq(growth_plan(&f.pool, 4 * MIB).size, 64 * MIB);
    cr_assert_eq(growth_plan(&f.pool, MIB).size, 2 * MIB);

    f.usage.policy.max_stranded = 21 * MIB;
    struct growth first = growth_plan(&f.pool, 4 * MIB);
    cr_assert_eq(first.size, 24 * MIB);
    cr_assert(growth_reserve(&first, &f.usage));
    cr_assert_eq(growth_plan(&f.pool, 4 * MIB).size, 4 * MIB, "the budget is already reserved");
}

Test(growth, the_limit_counts_reservations_and_releases_in_flight)
{
    start_with_initial(0);
    f.usage.policy.limit = 10 * MIB;
    struct growth first = growth_plan(&f.pool, 6 * MIB);
    struct growth second = growth_plan(&f.pool, 6 * MIB);
    cr_assert(growth_reserve(&first, &f.usage));
    cr_assert_not(growth_reserve(&second, &f.usage));
    growth_cancel(&first, &f.usage);

    fixture_free(&f, fixture_allocate(&f, 6 * MIB));
    struct segment *leaving = pool_evict_all(&f.pool);
    cr_assert_not(growth_reserve(&second, &f.usage));
    pool_released(&f.usage, leaving);
    cr_assert(growth_reserve(&second, &f.usage));
}

Test(growth, the_initial_segment_is_outside_the_cap_and_the_budget)
{
    start_with_initial(GIB);
    f.usage.policy.max_cached = 0;
    f.usage.policy.max_stranded = 0;
    uint64_t first = fixture_allocate(&f, 2 * MIB);
    cr_assert_eq(fixture_allocate(&f, 2 * MIB), first + 2 * MIB);
    fixture_free(&f, first);
    fixture_free(&f, first + 2 * MIB);
    cr_assert_null(cache_evict_surplus(&f.pool));
    cr_assert_eq(fixture_release(&f, pool_evict_all(&f.pool)), GIB);
    cr_assert_eq(growth_plan(&f.pool, 2 * MIB).size, 2 * MIB, "it is taken once");
}

Test(growth, a_small_first_request_does_not_pin_the_initial_segment)
{
    start_with_initial(GIB);
    fixture_allocate(&f, 100);
    cr_assert_eq(f.usage.held, GIB + 2 * MIB);
    cr_assert_eq(f.usage.cached, GIB);
    pool_forget(&f.pool);
    cr_assert_eq(growth_plan(&f.pool, 100).size, GIB, "a reset brings it back");
}

Test(growth, a_larger_request_does_not_stretch_the_initial_segment)
{
    start_with_initial(64 * MIB);
    fixture_allocate(&f, GIB);
    cr_assert_null(f.usage.initial_segment);
    fixture_allocate(&f, 2 * MIB);
    cr_assert_eq(f.usage.initial_segment->size, 64 * MIB);
}
