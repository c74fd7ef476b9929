#include "cli/replay/model.h"

#include "cli/common/host.h"
#include "pool/cache.h"
#include "pool/ladder.h"
#include "pool/policy.h"
#include "pool/range.h"

struct model {
    struct ladder miss; /* first, so that a step can convert it */
    struct attempt attempt;
    const struct call *asking;
    size_t capacity;
    struct usage usage;
    struct pool pool;
    struct pool handles;
    size_t paged; /* the part of `usage.unpooled` that needs no room on the card */
    size_t spilled;
    uint64_t next_address;
    uint64_t next_round;
    struct outcome outcome;
};

static void release_surplus(struct model *model)
{
    if (usage_over_cache_cap(&model->usage))
        pool_released(model->pool.usage, range_evict(&model->pool, true));
    pool_released(&model->usage, cache_evict_surplus(&model->pool));
    pool_released(&model->usage, cache_evict_surplus(&model->handles));
}

static size_t release_cache(struct model *model)
{
    size_t cached = model->usage.cached;
    pool_released(model->pool.usage, range_evict(&model->pool, false));
    pool_released(&model->usage, pool_evict_all(&model->pool));
    pool_released(&model->usage, pool_evict_all(&model->handles));
    return cached - model->usage.cached;
}

static size_t cut_all(struct model *model)
{
    size_t held = model->usage.held;
    for (struct range_cut cut; (cut = range_next_to_cut(&model->pool)).handle;) {
        host_require(range_begin_cut(&model->pool, &cut));
        range_end_cut(&model->pool, &cut, true);
    }
    return held - model->usage.held;
}

/* The background thread's rounds since the last call. Times start at 1, as 0 means undated. */
static void pass_time(struct model *model, uint64_t t)
{
    uint64_t idle_time = model->usage.policy.idle_release;
    if (t <= model->next_round || idle_time == SETTINGS_NEVER)
        return;
    /* Those that date the cache, release it and date that release; and then the last. */
    uint64_t expiry = model->next_round + 1 + size_min(idle_time, t - model->next_round - 1);
    const uint64_t rounds[] = {model->next_round + 1, expiry, expiry, t};
    for (size_t i = 0; i < sizeof rounds / sizeof *rounds; i++) {
        cache_age(&model->pool, rounds[i]);
        cache_age(&model->handles, rounds[i]);
        pool_released(model->pool.usage, range_evict(&model->pool, true));
        release_surplus(model);
    }
    model->next_round = t + idle_time / CACHE_ROUNDS_PER_IDLE_TIME;
}

static size_t free_on_card(const struct model *model)
{
    const struct usage *usage = &model->usage;
    return size_left(model->capacity, usage->held + usage->unpooled - model->paged);
}

static bool card_has(const struct model *model, size_t size)
{
    return size <= free_on_card(model);
}

/* The ladder's steps. */

static void trim_cache(struct ladder *miss)
{
    if (usage_over_cache_cap(miss->pool->usage))
        release_surplus((struct model *)miss);
}

static enum ladder_outcome ask_card(struct ladder *miss)
{
    struct model *model = (struct model *)miss;
    struct growth *growth = &miss->attempt->growth;
    if (!card_has(model, growth->size)) {
        growth_cancel(growth, &model->usage);
        return LADDER_OUT_OF_MEMORY;
    }
    if (growth->kind == SEGMENT_MAPPED) {
        struct range_part part = {growth->address, .size = growth->size};
        host_require(growth_commit_handles(growth, &model->pool,
                                           range_divide(part, model->usage.policy.largest_handle)));
        return LADDER_SUCCESS;
    }
    uint64_t segment = model->next_address;
    model->next_address += size_round_up(growth->size, DRIVER_PAGE);
    enum growth_outcome outcome = growth_commit(growth, &model->pool, segment);
    host_require(outcome != GROWTH_NO_HOST_MEMORY);
    miss->address = outcome == GROWTH_PLACED ? segment : 0;
    return LADDER_SUCCESS;
}

static void ready_range(struct ladder *miss)
{
    struct model *model = (struct model *)miss;
    struct range_part range = {model->next_address, .size = range_size_for(model->capacity)};
    if (model->pool.range)
        return;
    host_require(range_open(&model->pool, range));
    model->next_address += range.size;
}

static bool apply(void *data, enum remedy remedy)
{
    struct model *model = data;
    const struct call *call = model->asking;
    bool could_fit =
        call->pages_out || call->size <= size_min(model->capacity, model->usage.policy.limit);
    switch (remedy) {
    case REMEDY_SMALLER_SEGMENT:
        return call->pooled;
    case REMEDY_OWN_CACHE:
        return could_fit && release_cache(model) > 0;
    case REMEDY_CUT_HANDLES:
        return could_fit && cut_all(model) > 0;
    case REMEDY_HOST_MEMORY:
        return (call->pooled || call->is_handle) &&
               call->size <= model->usage.policy.spill - model->spilled;
    default:
        return false;
    }
}

/* 0 for a refusal. */
static uint64_t allocate(struct model *model, size_t size)
{
    static const struct ladder_steps steps = {trim_cache, ready_range, ask_card, .apply = apply};
    const struct block *block = pool_take(&model->pool, size);
    model->outcome.pooled++;
    model->outcome.hits += block != NULL;
    if (block)
        return block->address;
    model->miss =
        (struct ladder){&steps, &model->pool, size, model->capacity, .attempt = &model->attempt};
    ladder_run(&model->miss);
    return model->miss.address;
}

static bool allocate_unpooled(struct model *model, const struct call *call)
{
    model->attempt = (struct attempt){0};
    while ((!call->pages_out && !card_has(model, call->size)) ||
           !usage_add_unpooled(&model->usage, call->size))
        if (ladder_next(&model->attempt, apply, model) >= REMEDY_HOST_MEMORY)
            return false;
    model->paged += call->pages_out ? call->size : 0;
    return true;
}

static bool is_pooled_handle(const struct call *call)
{
    return call->is_handle && call->size % DRIVER_PAGE == 0;
}

/* 0 for a refusal. */
static uint64_t allocate_handle(struct model *model, const struct call *call)
{
    const struct block *block = pool_take_whole(&model->handles, call->size);
    model->outcome.pooled++;
    model->outcome.hits += block != NULL;
    if (block || !allocate_unpooled(model, call))
        return block ? block->address : 0;
    uint64_t handle = model->next_address;
    model->next_address += call->size;
    usage_remove_unpooled(&model->usage, call->size);
    pool_take_from(&model->handles,
                   host_must(pool_add_segment(&model->handles, handle, call->size, SEGMENT_LARGE)),
                   call->size);
    pool_released(&model->usage, cache_evict_surplus(&model->handles));
    return handle;
}

/* A log has no synchronises, so the hits are the recorded ones, if the settings allow them. */
static void count_retained(struct model *model, const struct call *call)
{
    const struct policy *policy = &model->usage.policy;
    model->outcome.pooled++;
    model->outcome.hits +=
        call->was_hit && call->size <= policy->max_cached && policy->idle_release > 0;
}

static void take(struct model *model, struct call *call)
{
    const struct usage *usage = &model->usage;
    struct outcome *outcome = &model->outcome;
    model->asking = call;
    if (is_pooled_handle(call))
        call->allocation = allocate_handle(model, call);
    else
        call->allocation =
            call->pooled ? allocate(model, call->size) : allocate_unpooled(model, call);
    if (call->was_retained)
        count_retained(model, call);
    call->is_spilled = !call->allocation && attempt_has_had(&model->attempt, REMEDY_HOST_MEMORY);
    model->spilled += call->is_spilled ? call->size : 0;
    outcome->allocations++;
    outcome->refusals += !call->allocation && !call->is_spilled;
    outcome->peak_spilled = size_max(outcome->peak_spilled, model->spilled);
    outcome->peak_live =
        size_max(outcome->peak_live, usage->live + usage->unpooled + model->spilled);
    outcome->peak_held =
        size_max(outcome->peak_held, usage->held + usage->unpooled + model->spilled);
}

static void give_back(struct model *model, const struct call *taken, uint64_t t)
{
    model->spilled -= taken->is_spilled ? taken->size : 0;
    if (!taken->allocation || taken->is_spilled)
        return;
    if (!taken->pooled && !is_pooled_handle(taken)) {
        usage_remove_unpooled(&model->usage, taken->size);
        model->paged -= taken->pages_out ? taken->size : 0;
        return;
    }
    struct pool *pool = taken->pooled ? &model->pool : &model->handles;
    struct block *block = pool_block_at(pool, taken->allocation);
    struct segment *segment = block->segment;
    pool_begin_free(pool, block);
    pool_finish_free(pool, block);
    if (taken->is_handle && usage_has_had_long(&model->usage, size_left(t, taken->t))) {
        pool_evict(pool, segment);
        pool_released(&model->usage, segment);
    }
    release_surplus(model);
}

static struct outcome replay_until(struct recording *recording, const struct settings *settings,
                                   uint64_t most_refusals)
{
    struct model *model = HOST_NEW(struct model);
    model->capacity = recording->capacity;
    model->next_address = DRIVER_PAGE;
    usage_init(&model->usage, policy_for_device(settings, recording->device, model->capacity));
    host_require(pool_init(&model->pool, &model->usage) &&
                 pool_init(&model->handles, &model->usage));
    for (size_t i = 0; i < recording->count && model->outcome.refusals < most_refusals; i++) {
        struct call *call = &recording->calls[i];
        usage_note_free_on_card(&model->usage, free_on_card(model));
        pass_time(model, call->t);
        if (call->size > 0)
            take(model, call);
        else
            give_back(model, &recording->calls[call->allocation], call->t);
    }
    struct outcome outcome = model->outcome;
    pool_destroy(&model->pool);
    pool_destroy(&model->handles);
    free(model);
    return outcome;
}

struct outcome model_replay(struct recording *recording, const struct settings *settings)
{
    return replay_until(recording, settings, UINT64_MAX);
}

/* Up to the first refusal. */
static struct outcome replay_under(struct recording *recording, struct settings *settings,
                                   size_t mebibytes)
{
    settings->limit.of[recording->device] = (struct amount){AMOUNT_BYTES, .bytes = mebibytes * MIB};
    return replay_until(recording, settings, 1);
}

size_t model_smallest_limit(struct recording *recording, const struct settings *settings)
{
    static struct settings trial;
    trial = *settings;
    trial.spill.of[recording->device] = (struct amount){.form = AMOUNT_BYTES};
    size_t enough = size_round_up(recording->capacity, MIB) / MIB;
    struct outcome whole_card = replay_under(recording, &trial, enough);
    if (whole_card.refusals > 0)
        return SIZE_UNLIMITED;
    if (whole_card.peak_live == 0)
        return 0;
    size_t too_little = (whole_card.peak_live - 1) / MIB;
    /* Upwards first, since the answer is seldom far above the live bytes. */
    for (size_t stride = 1 + too_little / 256; too_little + 1 < enough; stride *= 4) {
        size_t tried = too_little + size_min(stride, (enough - too_little) / 2);
        *(replay_under(recording, &trial, tried).refusals ? &too_little : &enough) = tried;
        stride = size_min(stride, enough);
    }
    return size_min(enough * MIB, recording->capacity);
}
