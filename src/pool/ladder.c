#include "pool/ladder.h"

enum {
    /* Other threads may refill the cache as we empty it; a hopeless request must still end. */
    MOST_RECLAIMS = 8
};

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
    struct attempt *attempt = &ladder->attempt;
    attempt->limit_refused = !growth_reserve(&attempt->growth, ladder->pool->usage);
    return attempt->limit_refused ? LADDER_OUT_OF_MEMORY : ladder->steps->ask_driver(ladder);
}

/* It counts on free neighbours, which another thread may take meanwhile; the ladder then goes on.
 */
static enum ladder_outcome ask_to_map(struct ladder *ladder)
{
    struct pool *pool = ladder->pool;
    ladder->steps->ready_range(ladder);
    if (take(ladder, pool_take))
        return LADDER_SUCCESS;
    /* Only the want of a record keeps a fit from being taken. */
    if (pool->usage->policy.largest_handle &&
        free_index_best_fit(&pool->free_index, SEGMENT_MAPPED, ladder->request))
        ladder->attempt.growth = growth_exact(ladder->request);
    else
        growth_place(&ladder->attempt.growth, pool);
    enum ladder_outcome outcome = ask_limit_and_driver(ladder);
    if (outcome == LADDER_SUCCESS && !ladder->address)
        take(ladder, pool_take);
    return outcome;
}

/* For the segment that the ladder has come to. */
static enum ladder_outcome ask(struct ladder *ladder)
{
    ladder->attempt.asks++;
    return ladder->attempt.growth.kind == SEGMENT_MAPPED ? ask_to_map(ladder)
                                                         : ask_limit_and_driver(ladder);
}

static enum ladder_outcome ask_again(struct ladder *ladder, enum ladder_remedy remedy)
{
    ladder->pool->usage->counters.retries++;
    if (ladder->steps->note_retry)
        ladder->steps->note_retry(ladder, remedy);
    return ask(ladder);
}

static bool may_release_more(const struct usage *usage)
{
    return usage->cached > usage->free_in_ranges || usage->pending || usage->releasing ||
           usage->reserved;
}

static enum ladder_outcome ask_after_release(struct ladder *ladder, enum ladder_remedy remedy)
{
    ladder->attempt.reclaimed = true;
    for (int round = 0; round < MOST_RECLAIMS; round++) {
        if (ladder->steps->finish_frees)
            ladder->steps->finish_frees(ladder);
        if (take(ladder, pool_take))
            return LADDER_SUCCESS;
        ladder->attempt.released += ladder->steps->release_cache(ladder);
        enum ladder_outcome outcome = ask_again(ladder, remedy);
        if (outcome != LADDER_OUT_OF_MEMORY || !may_release_more(ladder->pool->usage))
            return outcome;
    }
    return LADDER_OUT_OF_MEMORY;
}

static enum ladder_outcome ask_after_own_cache(struct ladder *ladder, enum ladder_remedy remedy)
{
    enum ladder_outcome outcome = ask_after_release(ladder, remedy);
    for (int round = 0; round < MOST_RECLAIMS && outcome == LADDER_OUT_OF_MEMORY; round++) {
        bool could_fit =
            ladder->request <= size_min(ladder->capacity, ladder->pool->usage->policy.limit);
        size_t bytes = could_fit && ladder->pool->usage->free_in_ranges
                           ? ladder->steps->cut_handles(ladder)
                           : 0;
        if (bytes == 0)
            break;
        ladder->attempt.released += bytes;
        outcome = ask_after_release(ladder, remedy);
    }
    return outcome;
}

/* What a framework gives up comes to our own cache first. */
static enum ladder_outcome ask_after_frameworks(struct ladder *ladder,
                                                bool (*flush)(struct ladder *))
{
    if (!flush || !flush(ladder))
        return LADDER_OUT_OF_MEMORY;
    ladder->attempt.asked_frameworks = true;
    return ask_after_own_cache(ladder, REMEDY_FRAMEWORKS);
}

static enum ladder_outcome ask_after_neighbours(struct ladder *ladder)
{
    bool their_frees_could_do =
        !ladder->attempt.limit_refused &&
        ladder->request <= size_left(ladder->capacity, ladder->pool->usage->live);
    if (!their_frees_could_do || !ladder->steps->ask_neighbours ||
        !ladder->steps->ask_neighbours(ladder))
        return LADDER_OUT_OF_MEMORY;
    ladder->attempt.asked_neighbours = true;
    return ask_again(ladder, REMEDY_NEIGHBOURS);
}

static enum ladder_outcome rescue(struct ladder *ladder)
{
    enum ladder_outcome outcome = ask_after_own_cache(ladder, REMEDY_OWN_CACHE);
    if (outcome == LADDER_OUT_OF_MEMORY)
        outcome = ask_after_frameworks(ladder, ladder->steps->ask_own_framework);
    if (outcome == LADDER_OUT_OF_MEMORY)
        outcome = ask_after_frameworks(ladder, ladder->steps->ask_frameworks);
    if (outcome == LADDER_OUT_OF_MEMORY)
        outcome = ask_after_neighbours(ladder);
    /* The budget is there to prevent failures, so it must not cause one. */
    if (outcome == LADDER_OUT_OF_MEMORY && take(ladder, pool_take_anywhere))
        return LADDER_SUCCESS;
    return outcome;
}

static enum ladder_outcome rescue_until_deadline(struct ladder *ladder)
{
    for (;;) {
        /* Beforehand: a free during the rescue may end the reason to wait, and yet be enough. */
        uint64_t deadline = ladder->steps->deadline ? ladder->steps->deadline(ladder) : 0;
        enum ladder_outcome outcome = rescue(ladder);
        if (outcome != LADDER_OUT_OF_MEMORY || !deadline ||
            !ladder->steps->pause_before(ladder, deadline))
            return outcome;
    }
}

static enum ladder_outcome add_segment(struct ladder *ladder)
{
    struct attempt *attempt = &ladder->attempt;
    *attempt =
        (struct attempt){.growth = ladder->dedicated ? growth_exact(ladder->request)
                                                     : growth_plan(ladder->pool, ladder->request)};
    enum ladder_outcome outcome = ask(ladder);
    while (outcome == LADDER_OUT_OF_MEMORY &&
           growth_step_down(&attempt->growth, &ladder->pool->usage->policy))
        outcome = ask_again(ladder, REMEDY_SMALLER_SEGMENT);
    if (outcome == LADDER_OUT_OF_MEMORY)
        outcome = rescue_until_deadline(ladder);
    attempt->spilled = outcome == LADDER_OUT_OF_MEMORY && ladder->pool->usage->policy.spill > 0 &&
                       ladder->steps->spill && ladder->steps->spill(ladder);
    return attempt->spilled ? LADDER_SUCCESS : outcome;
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
