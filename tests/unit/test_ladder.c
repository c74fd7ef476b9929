#include <criterion/criterion.h>
#include <string.h>

#include "base/size.h"
#include "fixture.h"
#include "pool/ladder.h"

/* A card that always refuses. Each step that the ladder takes leaves a letter. */
static struct fixture fixture;
static char taken[64];
static bool cache_refills;
static bool frameworks_have_caches;
static int waits_left;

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
    growth_cancel(&ladder->attempt->growth, &fixture.usage);
    return LADDER_OUT_OF_MEMORY;
}

static bool apply(void *data, enum remedy remedy)
{
    static const char letters[REMEDY_NONE_LEFT] = {
        [REMEDY_FINISH_FREES] = 'f', [REMEDY_OWN_CACHE] = 'c', [REMEDY_FRAMEWORKS] = 'p',
        [REMEDY_NEIGHBOURS] = 'n',   [REMEDY_WAIT] = 'w',      [REMEDY_HOST_MEMORY] = 'h'};
    const struct attempt *attempt = ((struct ladder *)data)->attempt;
    if (!letters[remedy] ||
        (remedy == REMEDY_OWN_CACHE && attempt->times_in_a_row > 0 && !cache_refills) ||
        (remedy == REMEDY_FRAMEWORKS && !frameworks_have_caches) ||
        (remedy == REMEDY_WAIT && waits_left-- <= 0))
        return false;
    take_step(letters[remedy]);
    return true;
}

static const char *steps_of_a_failure(void)
{
    static const struct ladder_steps steps = {trim_cache, .ask_driver = refuse, .apply = apply};
    fixture_init(&fixture, fixture_policy());
    struct ladder ladder = {&steps, &fixture.pool, 64 * MIB, GIB,
                            .attempt = &(struct attempt){.asks = 0}};
    cr_assert(ladder_run(&ladder) == LADDER_OUT_OF_MEMORY);
    return taken;
}

Test(ladder, its_own_cache_comes_before_the_neighbours_and_the_host)
{
    cr_assert_str_eq(steps_of_a_failure(), "t?fc?n?h");
}

Test(ladder, what_frameworks_free_is_released_and_they_are_asked_once_between_waits)
{
    frameworks_have_caches = true;
    waits_left = 1;
    cr_assert_str_eq(steps_of_a_failure(), "t?fc?pfc?n?w?fc?pfc?n?h");
}

Test(ladder, a_hopeless_request_ends_though_other_threads_refill_the_cache)
{
    cache_refills = true;
    cr_assert_str_eq(steps_of_a_failure(), "t?fc?c?c?c?c?c?c?c?n?h");
}
