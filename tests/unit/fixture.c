#include "fixture.h"

#include <criterion/criterion.h>

#include "pool/check.h"

struct policy fixture_policy(void)
{
    return (struct policy){
        .limit = SIZE_UNLIMITED,
        .max_cached = POLICY_AUTO_CACHE,
        .max_stranded = SIZE_UNLIMITED,
        .idle_release = UINT64_MAX,
        .retry_rate = 0.99,
        .retry_count = 10,
    };
}

void fixture_init(struct fixture *fixture, struct policy policy)
{
    *fixture = (struct fixture){.next_address = (uint64_t)1 << 44};
    usage_init(&fixture->usage, policy);
    cr_assert(pool_init(&fixture->pool, &fixture->usage));
}

void fixture_check(const struct fixture *fixture)
{
    const char *problem = check_usage(&fixture->usage);
    if (problem)
        cr_assert_fail("broken invariant: %s", problem);
}

enum growth_outcome fixture_grow(struct fixture *fixture, struct growth *growth)
{
    cr_assert(growth_reserve(growth, &fixture->usage));
    enum growth_outcome outcome = growth_commit(growth, &fixture->pool, fixture->next_address);
    fixture->next_address += growth->size;
    fixture->growths++;
    fixture_check(fixture);
    return outcome;
}

uint64_t fixture_allocate(struct fixture *fixture, size_t request)
{
    const struct block *block = pool_take(&fixture->pool, request);
    fixture_check(fixture);
    if (block)
        return block->address;
    for (;;) {
        uint64_t address = fixture->next_address;
        struct growth growth = growth_plan(&fixture->pool, request);
        if (fixture_grow(fixture, &growth) == GROWTH_PLACED)
            return address;
    }
}

void fixture_free(struct fixture *fixture, uint64_t address)
{
    struct block *block = pool_block_at(&fixture->pool, address);
    cr_assert_not_null(block);
    pool_begin_free(&fixture->pool, block);
    pool_finish_free(&fixture->pool, block);
    fixture_check(fixture);
}

size_t fixture_release(struct fixture *fixture, struct segment *segments)
{
    size_t bytes = fixture->usage.releasing;
    fixture_check(fixture);
    pool_released(&fixture->usage, segments);
    return bytes - fixture->usage.releasing;
}
