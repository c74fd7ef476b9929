/* Random work on a mapped pool, against a model that knows only the state of each page. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "../random.h"
#include "fixture.h"
#include "pool/range.h"

#define START ((uint64_t)1 << 46)

enum {
    SEEDS = 30,
    STEPS = 600,
    PAGES = 2048,
    MOST_BLOCKS = 24
};

static enum __attribute__((packed)) {
    ABSENT,
    FREE,
    TAKEN
} pages[PAGES];
static struct block *blocks[MOST_BLOCKS];
static struct fixture f;

static size_t page_of(uint64_t address)
{
    return (address - START) / DRIVER_PAGE;
}

static size_t count_in(uint64_t address, size_t size, int state)
{
    size_t count = 0;
    for (size_t i = 0; i < size / DRIVER_PAGE; i++)
        count += (int)pages[page_of(address) + i] == state;
    return count * DRIVER_PAGE;
}

static void change(uint64_t address, size_t size, int from, int to)
{
    if (count_in(address, size, from) != size)
        cr_assert_fail("not all of %zu bytes at page %zu were %d", size, page_of(address), from);
    memset(&pages[page_of(address)], to, size / DRIVER_PAGE);
}

/* The lowest of the shortest runs of free pages that are long enough, or 0. */
static uint64_t best_fit(size_t request)
{
    uint64_t best = 0;
    size_t shortest = SIZE_MAX;
    for (size_t first = 0, end = 0; first < PAGES; first = ++end) {
        while (end < PAGES && pages[end] == FREE)
            end++;
        if ((end - first) * DRIVER_PAGE >= request && end - first < shortest) {
            best = START + first * DRIVER_PAGE;
            shortest = end - first;
        }
    }
    return best;
}

static void grow(size_t request, bool is_least)
{
    struct growth growth = growth_plan(&f.pool, request);
    growth.is_least = is_least;
    growth_place(&growth, &f.pool);
    cr_assert(growth.kind == SEGMENT_MAPPED && growth_reserve(&growth, &f.usage));
    cr_assert(!is_least || growth.size < request + DRIVER_PAGE);
    change(growth.address, growth.size, ABSENT, FREE);
    struct range_part part = {growth.address, .size = growth.size};
    cr_assert(
        growth_commit_handles(&growth, &f.pool, range_divide(part, f.usage.policy.largest_handle)));
}

static struct block *allocate(size_t request, bool is_least)
{
    if (!best_fit(request))
        grow(request, is_least);
    struct block *block = pool_take(&f.pool, request);
    if (!block || block->address != best_fit(request))
        cr_assert_fail("not the best fit");
    change(block->address, size_round_up(request, DRIVER_PAGE), FREE, TAKEN);
    return block;
}

static void release_free_handles(void)
{
    struct segment *list = range_evict(&f.pool, false);
    for (const struct segment *handle = list; handle; handle = handle->next)
        change(handle->address, handle->size, FREE, ABSENT);
    pool_released(f.pool.usage, list);
    FOR_EACH_HANDLE (handle, &f.pool)
        cr_assert(count_in(handle->address, handle->size, TAKEN) > 0);
}

static bool cut_one(bool succeeds)
{
    struct range_cut cut = range_next_to_cut(&f.pool);
    if (!cut.handle)
        return false;
    size_t first = page_of(cut.handle->address);
    size_t end = page_of(cut.handle->address + cut.handle->size);
    cr_assert(range_begin_cut(&f.pool, &cut));
    fixture_check(&f);
    range_end_cut(&f.pool, &cut, succeeds);
    for (size_t page = first; page < end && succeeds; page++)
        pages[page] = pages[page] == TAKEN ? TAKEN : ABSENT;
    return true;
}

static void compare_with_model(void)
{
    size_t backed = 0;
    size_t all = PAGES * DRIVER_PAGE;
    fixture_check(&f);
    FOR_EACH_HANDLE (handle, &f.pool)
        backed += handle->size - count_in(handle->address, handle->size, ABSENT);
    if (f.usage.held != all - count_in(START, all, ABSENT) || backed != f.usage.held ||
        f.usage.cached != count_in(START, all, FREE) || f.usage.releasing ||
        usage_stranded(&f.usage))
        cr_assert_fail("the counts differ");
}

static void step(uint64_t *state)
{
    uint64_t choice = random_below(state, 100);
    struct block **slot = &blocks[random_below(state, MOST_BLOCKS)];
    if (choice >= 90) {
        choice < 94 ? release_free_handles() : (void)cut_one(choice < 98);
    } else if (*slot) {
        change((*slot)->address, (*slot)->size, TAKEN, FREE);
        fixture_free(&f, (*slot)->address);
        *slot = NULL;
    } else {
        *slot = allocate(DRIVER_PAGE + 1 + (random_size(state, 16) << 10), choice % 4 == 0);
    }
    compare_with_model();
}

Test(range, the_pool_does_what_the_model_does_and_can_give_back_every_free_page)
{
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct policy policy = fixture_policy();
        policy.largest_handle = DRIVER_PAGE << seed % 6;
        fixture_init(&f, policy);
        cr_assert(range_open(&f.pool, (struct range_part){START, .size = PAGES * DRIVER_PAGE}));
        memset(pages, ABSENT, sizeof pages);
        memset((void *)blocks, 0, sizeof blocks);
        uint64_t state = seed;
        for (int i = 0; i < STEPS; i++)
            step(&state);
        release_free_handles();
        while (cut_one(true))
            compare_with_model();
        cr_assert_eq(f.usage.held, f.usage.live + f.usage.rounding, "seed %d", (int)seed);
        pool_destroy(&f.pool);
        cr_assert_eq(f.usage.held + f.usage.live + f.usage.cached, 0);
    }
}
