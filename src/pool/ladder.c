#include "pool/ladder.h"

#include <limits.h>

enum {
    /* Other threads may refill the cache as we empty it; a hopeless request must still end. */
    MOST_RECLAIMS = 8
};

static const struct rung {
    unsigned most_in_a_row;
    bool frees_only_blocks;
    bool starts_over; /* what it frees comes to our own cache first */
} rungs[REMEDY_NONE_LEFT] = {
    [REMEDY_SMALLER_SEGMENT] = {.most_in_a_row = UINT_MAX},
    [REMEDY_FINISH_FREES] = {1, .frees_only_blocks = true},
    [REMEDY_OWN_CACHE] = {.most_in_a_row = MOST_RECLAIMS},
    [REMEDY_DRIVERS_POOLS] = {.most_in_a_row = 1},
    [REMEDY_CUT_HANDLES] = {.most_in_a_row = MOST_RECLAIMS},
    [REMEDY_ASKERS_CACHE] = {1, .frees_only_blocks = true, .starts_over = true},
    [REMEDY_FRAMEWORKS] = {1, .frees_only_blocks = true, .starts_over = true},
    [REMEDY_NEIGHBOURS] = {.most_in_a_row = 1},
    [REMEDY_OTHER_CACHES] = {.most_in_a_row = 1},
    [REMEDY_ANY_GAP] = {1, .frees_only_blocks = true},
    [REMEDY_WAIT] = {1, .starts_over = true},
    [REMEDY_MOVE_PAGES] = {.most_in_a_row = 4},
    [REMEDY_HOST_MEMORY] = {.most_in_a_row = 1},
};

enum remedy ladder_next(struct attempt *attempt, remedy_function *apply, void *data)
{
    for (; attempt->next < REMEDY_NONE_LEFT; attempt->next++, attempt->times_in_a_row = 0) {
        enum remedy remedy = attempt->next;
        const struct rung *rung = &rungs[remedy];
        if (attempt->spent >> remedy & 1 || attempt->times_in_a_row == rung->most_in_a_row)
            continue;
        attempt->spent |= (unsigned)rung->starts_over << remedy;
        if (!apply(data, remedy))
            continue;
        attempt->applied |= 1U << remedy;
        attempt->times_in_a_row = rung->starts_over ? 0 : attempt->times_in_a_row + 1;
        attempt->next = rung->starts_over ? REMEDY_FINISH_FREES : remedy;
        attempt->spent = remedy == REMEDY_WAIT ? 0 : attempt->spent;
        return remedy;
    }
    return REMEDY_NONE_LEFT;
}

bool ladder_asks_after(enum remedy remedy)
{
    return remedy < REMEDY_HOST_MEMORY && !rungs[remedy].frees_only_blocks;
}

/* A pool's miss. */

static bool take(struct ladder *ladder, struct block *(*place)(struct pool *, size_t))
{
    if (ladder->dedicated || (ladder->steps->pool_lives && !ladder->steps->pool_lives(ladder)))
        return false;
    const struct block *block = place(ladder->pool, ladder->request);
    if (block)
        ladder->address = block->address;
    return block != NULL;
}

static enum ladder_outcome ask_limit_and_driver(struct ladder *ladder)
{
    struct attempt *attempt = ladder->attempt;
    attempt->limit_refused = !growth_reserve(&attempt->growth, ladder->pool->usage);
    return attempt->limit_refused ? LADDER_OUT_OF_MEMORY : ladder->steps->ask_driver(ladder);
}

/* The new memory may fit only with free blocks beside it, which another thread can take first. */
static enum ladder_outcome ask_to_map(struct ladder *ladder)
{
    struct pool *pool = ladder->pool;
    ladder->steps->ready_range(ladder);
    if (take(ladder, pool_take))
        return LADDER_SUCCESS;
    /* A block fits, so the host had no memory for the record of its remainder. */
    if (usage_maps(pool->usage) &&
        free_index_best_fit(&pool->free_index, SEGMENT_MAPPED, ladder->request))
        ladder->attempt->growth = growth_exact(ladder->request);
    else
        growth_place(&ladder->attempt->growth, pool);
    enum ladder_outcome outcome = ask_limit_and_driver(ladder);
    if (outcome == LADDER_SUCCESS && !ladder->address)
        take(ladder, pool_take);
    return outcome;
}

/* For the segment that the ladder has come to. */
static enum ladder_outcome ask(struct ladder *ladder)
{
    ladder->attempt->asks++;
    return ladder->attempt->growth.kind == SEGMENT_MAPPED ? ask_to_map(ladder)
                                                          : ask_limit_and_driver(ladder);
}

static bool apply_to_pool(void *data, enum remedy remedy)
{
    struct ladder *ladder = data;
    if (remedy == REMEDY_SMALLER_SEGMENT &&
        !growth_step_down(&ladder->attempt->growth, &ladder->pool->usage->policy))
        return false;
    return remedy == REMEDY_ANY_GAP || ladder->steps->apply(ladder, remedy);
}

static enum ladder_outcome try_after(struct ladder *ladder, enum remedy remedy)
{
    ladder->pool->usage->counters.retries += ladder_asks_after(remedy);
    /* The stranding budget is there to prevent failures, so it must not cause one. */
    if (remedy != REMEDY_SMALLER_SEGMENT &&
        take(ladder, remedy == REMEDY_ANY_GAP ? pool_take_anywhere : pool_take))
        return LADDER_SUCCESS;
    return ladder_asks_after(remedy) ? ask(ladder) : LADDER_OUT_OF_MEMORY;
}

static enum ladder_outcome add_segment(struct ladder *ladder)
{
    enum remedy remedy;
    *ladder->attempt =
        (struct attempt){.growth = ladder->dedicated ? growth_exact(ladder->request)
                                                     : growth_plan(ladder->pool, ladder->request)};
    enum ladder_outcome outcome = ask(ladder);
    while (outcome == LADDER_OUT_OF_MEMORY &&
           (remedy = ladder_next(ladder->attempt, apply_to_pool, ladder)) < REMEDY_HOST_MEMORY)
        outcome = try_after(ladder, remedy);
    return outcome;
}

static void trim_for_request(struct ladder *ladder)
{
    struct usage *usage = ladder->pool->usage;
    if (ladder->request > ladder->capacity)
        return;
    usage->expected += ladder->request;
    ladder->steps->trim_cache(ladder);
    usage->expected -= ladder->request;
}

enum ladder_outcome ladder_run(struct ladder *ladder)
{
    enum ladder_outcome outcome = LADDER_SUCCESS;
    trim_for_request(ladder);
    /* Again where a small request took the initial segment, or a segment could not be recorded. */
    while (outcome == LADDER_SUCCESS && !ladder->address)
        outcome = add_segment(ladder);
    return outcome;
}
