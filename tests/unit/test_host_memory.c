/* The pool when malloc fails. The linker sends its calls of malloc here. */
#include <criterion/criterion.h>

#include "../random.h"
#include "fixture.h"

static size_t calls;
static size_t first_failure = SIZE_MAX;
static size_t last_failure;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
void *__real_malloc(size_t size);
void *__wrap_malloc(size_t size);

void *__wrap_malloc(size_t size)
{
    size_t call = calls++;
    return call >= first_failure && call <= last_failure ? NULL : __real_malloc(size);
}
// NOLINTEND(bugprone-reserved-identifier)

/* Enough blocks for the hash table to grow. Returns how many were placed. */
static size_t allocate_many(size_t fail_from, size_t fail_to)
{
    struct fixture f;
    fixture_init(&f, fixture_policy());
    calls = 0;
    first_failure = fail_from;
    last_failure = fail_to;
    size_t placed = 0;
    for (size_t i = 0; i < 1000; i++) {
        uint64_t address = f.next_address;
        struct growth growth = growth_plan(&f.pool, 20000);
        if (pool_take(&f.pool, 20000)) {
            placed++;
        } else if (growth_reserve(&growth, &f.usage)) {
            f.next_address += growth.size + i * i * DRIVER_PAGE;
            placed += growth_commit(&growth, &f.pool, address) == GROWTH_PLACED;
        }
    }
    first_failure = SIZE_MAX;
    fixture_check(&f);
    cr_assert_eq(f.usage.live, placed * 20000);
    cr_assert_eq(f.usage.reserved + f.usage.releasing + f.usage.cached, 0);
    pool_destroy(&f.pool);
    return placed;
}

Test(host_memory, any_call_may_fail_once_or_for_good)
{
    cr_assert_eq(allocate_many(SIZE_MAX, 0), 1000);
    size_t needed = calls;
    cr_assert_gt(needed, 8);
    size_t previous = 0;
    for (size_t n = 0; n < needed; n++) {
        cr_assert_geq(allocate_many(n, n), 999);
        size_t placed = allocate_many(n, SIZE_MAX);
        cr_assert(n > 0 ? placed >= previous : placed == 0);
        previous = placed;
    }
}

Test(host_memory, a_steady_hit_needs_none)
{
    struct fixture f;
    fixture_init(&f, fixture_policy());
    fixture_free(&f, fixture_allocate(&f, 100));
    calls = 0;
    for (int i = 0; i < 100; i++)
        fixture_free(&f, fixture_allocate(&f, 100));
    cr_assert_eq(calls, 0);
    pool_destroy(&f.pool);
}

Test(host_memory, nor_does_a_steady_churn_of_many_blocks)
{
    static struct block *blocks[1000];
    struct fixture f;
    uint64_t state = 1;
    fixture_init(&f, fixture_policy());
    for (uint64_t page = 1; page <= 4; page++)
        pool_add_segment(&f.pool, page * DRIVER_PAGE, DRIVER_PAGE, SEGMENT_SMALL);
    for (int step = 0; step < 200000; step++) {
        struct block **block = &blocks[random_below(&state, 1000)];
        if (*block) {
            pool_begin_free(&f.pool, *block);
            pool_finish_free(&f.pool, *block);
        }
        *block = pool_take(&f.pool, random_size(&state, 12));
        calls *= step > 100000;
    }
    cr_assert_eq(calls, 0);
    fixture_check(&f);
    pool_destroy(&f.pool);
}
