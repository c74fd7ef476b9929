#include "cli/replay/model.h"

#include "cli/common/host.h"
#include "pool/cache.h"
#include "pool/ladder.h"
#include "pool/policy.h"
#include "pool/range.h"

struct model {
    struct ladder miss; /* first, so that a step can convert it */
    size_t capacity;
    struct usage usage;
    struct pool pool;
    size_t paged; /* the part of `usage.unpooled` that needs no room on the card */
    size_t spilled;
    uint64_t next_address;
    uint64_t next_round;
    struct outcome outcome;
};

static void release_surplus(struct model *model)
{
    if (usage_over_cache_cap(&model->usage))
        range_released(&model->pool, range_evict(&model->pool, true));
    pool_released(&model->usage, cache_evict_surplus(&model->pool));
}

static size_t release_cache(struct model *model)
{
    size_t cached = model->usage.cached;
    range_released(&model->pool, range_evict(&model->pool, false));
    pool_released(&model->usage, pool_evict_all(&model->pool));
    return cached - model->usage.cached;
}

static size_t cut_all(struct model *model)
{
    size_t held = model->usage.held;
    for (struct range_handle *handle; (handle = range_next_to_cut(&model->pool)); free(handle))
        range_end_cut(&model->pool, handle, host_must(range_begin_cut(&model->pool, handle)));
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
        range_released(&model->pool, range_evict(&model->pool, true));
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
    struct growth *growth = &miss->attempt.growth;
    if (!card_has(model, growth->size)) {
        growth_cancel(growth, &model->usage);
        return LADDER_OUT_OF_MEMORY;
    }
    if (growth->kind == SEGMENT_MAPPED) {
        struct range_part part = {growth->address, growth->size};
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

static size_t release_own_cache(struct ladder *miss)
{
    return release_cache((struct model *)miss);
}

static void ready_range(struct ladder *miss)
{
    struct model *model = (struct model *)miss;
    struct range_part range = {model->next_address, range_size_for(model->capacity)};
    if (model->pool.range)
        return;
    host_require(range_open(&model->pool, range));
    model->next_address += range.size;
}

static size_t cut_handles(struct ladder *miss)
{
    return cut_all((struct model *)miss);
}

static bool take_spilled(struct model *model, size_t size)
{
    bool fits = size <= model->usage.policy.spill - model->spilled;
    model->spilled += fits ? size : 0;
    return fits;
}

static bool spill(struct ladder *miss)
{
    struct model *model = (struct model *)miss;
    miss->address = take_spilled(model, miss->request); /* it needs none of its own */
    return miss->address;
}

static const struct ladder_steps steps = {.trim_cache = trim_cache,
                                          .ask_driver = ask_card,
                                          .release_cache = release_own_cache,
                                          .ready_range = ready_range,
                                          .cut_handles = cut_handles,
                                          .spill = spill};

/* 0 for a refusal. */
static uint64_t allocate(struct model *model, size_t size)
{
    const struct block *block = pool_take(&model->pool, size);
    model->outcome.pooled++;
    model->outcome.hits += block != NULL;
    if (block)
        return block->address;
    model->miss = (struct ladder){&steps, &model->pool, size, .capacity = model->capacity};
    ladder_run(&model->miss);
    return model->miss.address;
}

static bool try_unpooled(struct model *model, const struct call *call)
{
    if ((!call->pages_out && !card_has(model, call->size)) ||
        !usage_add_unpooled(&model->usage, call->size))
        return false;
    model->paged += call->pages_out ? call->size : 0;
    return true;
}

static bool allocate_unpooled(struct model *model, const struct call *call)
{
    return try_unpooled(model, call) || (release_cache(model) > 0 && try_unpooled(model, call)) ||
           (cut_all(model) > 0 && try_unpooled(model, call)) ||
           (call->can_spill && take_spilled(model, call->size));
}

static void take(struct model *model, struct call *call)
{
    const struct usage *usage = &model->usage;
    struct outcome *outcome = &model->outcome;
    size_t spilled_before = model->spilled;
    call->allocation = call->pooled ? allocate(model, call->size) : allocate_unpooled(model, call);
    outcome->allocations++;
    outcome->refusals += !call->allocation;
    call->is_spilled = model->spilled > spilled_before;
    outcome->peak_spilled = size_max(outcome->peak_spilled, model->spilled);
    outcome->peak_live =
        size_max(outcome->peak_live, usage->live + usage->unpooled + model->spilled);
    outcome->peak_held =
        size_max(outcome->peak_held, usage->held + usage->unpooled + model->spilled);
}

static void give_back(struct model *model, const struct call *taken)
{
    model->spilled -= taken->is_spilled ? taken->size : 0;
    if (!taken->allocation || taken->is_spilled)
        return;
    if (!taken->pooled) {
        usage_remove_unpooled(&model->usage, taken->size);
        model->paged -= taken->pages_out ? taken->size : 0;
        return;
    }
    struct block *block = pool_block_at(&model->pool, taken->allocation);
    pool_begin_free(&model->pool, block);
    pool_finish_free(&model->pool, block);
    release_surplus(model);
}

struct outcome model_replay(struct recording *recording, const struct settings *settings)
{
    struct model *model = HOST_NEW(struct model);
    model->capacity = recording->capacity;
    model->next_address = DRIVER_PAGE;
    usage_init(&model->usage, policy_for_device(settings, recording->device, model->capacity));
    host_require(pool_init(&model->pool, &model->usage));
    for (size_t i = 0; i < recording->count; i++) {
        struct call *call = &recording->calls[i];
        usage_note_free_on_card(&model->usage, free_on_card(model));
        pass_time(model, call->t);
        if (call->size > 0)
            take(model, call);
        else
            give_back(model, &recording->calls[call->allocation]);
    }
    struct outcome outcome = model->outcome;
    pool_destroy(&model->pool);
    free(model);
    return outcome;
}

static struct outcome replay_under(struct recording *recording, struct settings *settings,
                                   size_t mebibytes)
{
    settings->limit.of[recording->device] = (struct amount){AMOUNT_BYTES, .bytes = mebibytes * MIB};
    return model_replay(recording, settings);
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
    for (size_t stride = 1; too_little + 1 < enough; stride *= 4) {
        size_t tried = too_little + size_min(stride, (enough - too_little) / 2);
        *(replay_under(recording, &trial, tried).refusals ? &too_little : &enough) = tried;
        stride = size_min(stride, enough);
    }
    return size_min(enough * MIB, recording->capacity);
}
