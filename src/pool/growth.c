#include "pool/growth.h"

#include "pool/range.h"

#define LEAST_MAPPED_GROWTH (32 * MIB)
#define SMALL_MAPPED_POOL (512 * MIB)

static size_t exact_size(size_t request)
{
    return size_round_up(request, BLOCK_ALIGNMENT);
}

static enum segment_kind ordinary_kind(size_t segment_size)
{
    return segment_size <= DRIVER_PAGE ? SEGMENT_SMALL : SEGMENT_LARGE;
}

/* Whole pages, and beyond those as much of the smallest segment size as the budget allows. */
static size_t wanted_size(const struct usage *usage, size_t request)
{
    size_t pages = size_round_up(exact_size(request), DRIVER_PAGE);
    if (request <= SMALL_REQUEST_MAX)
        return pages;
    size_t extra = size_left(size_round_up(usage->policy.grow, DRIVER_PAGE), pages);
    return pages + size_min(extra, size_round_down(usage_budget_left(usage), DRIVER_PAGE));
}

static struct growth ordinary_plan(const struct usage *usage, size_t request)
{
    size_t size = wanted_size(usage, request);
    return (struct growth){request, size, ordinary_kind(size), .wanted = size};
}

/* An eighth at a time, once the pool is large: few handles, and little that is never used. */
static size_t wanted_mapping(const struct usage *usage)
{
    const struct policy *policy = &usage->policy;
    size_t least = usage->held < SMALL_MAPPED_POOL ? LEAST_MAPPED_GROWTH : 2 * LEAST_MAPPED_GROWTH;
    size_t step = size_max(size_left(usage->held, SMALL_MAPPED_POOL) / 8, least);
    step = size_min(step, policy->largest_handle);
    step = size_round_down(size_min(size_max(step, policy->grow), policy->max_cached), DRIVER_PAGE);
    return usage->most_held && usage->held + step > usage->most_held ? 0 : step;
}

void growth_place(struct growth *growth, struct pool *pool)
{
    struct range_part least = {0};
    if (pool->range && usage_maps(pool->usage))
        least = range_place(pool, growth->request, 0);
    if (least.size == 0) {
        *growth = ordinary_plan(pool->usage, growth->request);
        return;
    }
    struct range_part part =
        growth->is_least ? least : range_place(pool, growth->request, wanted_mapping(pool->usage));
    if (growth->wanted == growth->size && (!growth->wanted || growth->is_least))
        growth->wanted = part.size;
    growth->address = part.address;
    growth->hole = part.hole;
    growth->size = part.size;
    growth->is_least = part.size == least.size;
}

struct growth growth_plan(struct pool *pool, size_t request)
{
    struct usage *usage = pool->usage;
    size_t initial = size_round_down(usage->policy.initial, BLOCK_ALIGNMENT);
    if (usage->policy.observe || usage->lacked_records)
        return growth_exact(request);
    if (usage->initial_due && request <= initial) {
        usage->initial_due = false;
        return (struct growth){request, initial, SEGMENT_INITIAL, .wanted = initial};
    }
    if (usage_maps(usage) && request > DRIVER_PAGE)
        return (struct growth){request, .kind = SEGMENT_MAPPED};
    return ordinary_plan(usage, request);
}

struct growth growth_exact(size_t request)
{
    size_t size = exact_size(request);
    return (struct growth){request, size, SEGMENT_DEDICATED, .wanted = size};
}

bool growth_is_exact(const struct growth *growth)
{
    return growth->kind == SEGMENT_MAPPED ? growth->is_least
                                          : growth->size == exact_size(growth->request);
}

bool growth_step_down(struct growth *growth, const struct policy *policy)
{
    if (growth_is_exact(growth))
        return false;
    if (growth->kind == SEGMENT_MAPPED) {
        growth->is_least = true;
        return true;
    }
    size_t smaller = (size_t)((double)growth->size * policy->retry_rate);
    smaller = size_round_down(size_min(smaller, growth->size - 1), DRIVER_PAGE);
    if (growth->steps < policy->retry_count && smaller > exact_size(growth->request)) {
        growth->steps++;
        growth->size = growth->last_step = smaller;
    } else {
        growth->size = exact_size(growth->request);
        growth->kind = ordinary_kind(growth->size);
    }
    return true;
}

bool growth_reserve(struct growth *growth, struct usage *usage)
{
    if (!usage_within_limit(usage, growth->size))
        return false;
    bool in_budget = growth->kind == SEGMENT_LARGE;
    growth->reserved_risk = in_budget ? segment_risk(growth->size, growth->request) : 0;
    usage->reserved += growth->size;
    usage->reserved_risk += growth->reserved_risk;
    return true;
}

void growth_cancel(struct growth *growth, struct usage *usage)
{
    usage->reserved -= growth->size;
    usage->reserved_risk -= growth->reserved_risk;
}

static enum growth_outcome place(const struct growth *growth, struct pool *pool, uint64_t address)
{
    struct segment *segment = pool_add_segment(pool, address, growth->size, growth->kind);
    if (!segment)
        return GROWTH_NO_HOST_MEMORY;
    if (growth->kind == SEGMENT_INITIAL && growth->request <= SMALL_REQUEST_MAX)
        return GROWTH_KEPT;
    if (pool_take_from(pool, segment, growth->request))
        return GROWTH_PLACED;
    pool_evict(pool, segment);
    pool_released(pool->usage, segment);
    return GROWTH_NO_HOST_MEMORY;
}

enum growth_outcome growth_commit(struct growth *growth, struct pool *pool, uint64_t address)
{
    growth_cancel(growth, pool->usage);
    enum growth_outcome outcome = place(growth, pool, address);
    pool->usage->lacked_records = outcome == GROWTH_NO_HOST_MEMORY;
    return outcome;
}

bool growth_commit_handles(struct growth *growth, struct pool *pool, struct segment *list)
{
    growth_cancel(growth, pool->usage);
    pool->usage->lacked_records =
        !list ||
        !range_add(pool, (struct range_part){growth->address, growth->size, growth->hole}, list);
    return !pool->usage->lacked_records;
}
