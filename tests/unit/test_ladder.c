#include <criterion/criterion.h>
#include <string.h>

#include "base/size.h"
#include "fixture.h"
#include "pool/ladder.h"

/* A card that always refuses. Each step that the ladder takes leaves a letter. */
static struct fixture fixture;
static char taken[64];
static bool cache_refills;

static void take_step(char letter)
{
    size_t count = strlen(taken);
    cr_assert(count + 1 < sizeof taken, "the ladder does not end: %s", taken);
    taken[count] = letter;
}

static void trim_cache(struct ladder *ladder)
{
    take_step('t');
}

static enum ladder_outcome refuse(struct ladder *ladder)
{
    take_step('?');
    growth_cancel(&ladder->attempt.growth, &fixture.usage);
    return LADDER_OUT_OF_MEMORY;
}

static size_t release_cache(struct ladder *ladder)
{
    take_step('c');
    size_t released = fixture_release(&fixture, pool_evict_all(&fixture.pool));
    if (cache_refills)
        fixture_free(&fixture, fixture_allocate(&fixture, 4 * MIB));
    return released;
}

static void finish_frees(struct ladder *ladder)
{
    take_step('f');
}

static bool ask_neighbours(struct ladder *ladder)
{
    take_step('n');
    return true;
}

static const char *steps_of_a_failure(void)
{
    static const struct ladder_steps steps = {.trim_cache = trim_cache,
                                              .ask_driver = refuse,
                                              .release_cache = release_cache,
                                              .finish_frees = finish_frees,
                                              .ask_neighbours = ask_neighbours};
    fixture_init(&fixture, fixture_policy());
    struct ladder ladder = {
        .steps = &steps, .pool = &fixture.pool, .request = 64 * MIB, .capacity = GIB};
    cr_assert(ladder_run(&ladder) == LADDER_OUT_OF_MEMORY);
    return taken;
}

Test(ladder, its_own_cache_comes_before_the_neighbours)
{
    cr_assert_str_eq(steps_of_a_failure(), "t?fc?n?");
}

Test(ladder, a_hopeless_request_ends_though_other_threads_refill_the_cache)
{
    cache_refills = true;
    cr_assert_str_eq(steps_of_a_failure(), "t?fc?fc?fc?fc?fc?fc?fc?fc?n?");
}
