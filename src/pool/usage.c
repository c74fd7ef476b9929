#include "pool/usage.h"

#include "pool/segment.h"

#define AUTO_CACHE_SLACK (64 * MIB)

void usage_init(struct usage *usage, struct policy policy)
{
    *usage = (struct usage){
        .policy = policy,
        .initial_due = policy.initial > 0 && !policy.observe,
    };
}

size_t usage_stranded(const struct usage *usage)
{
    return usage->held - usage->live - usage->rounding - usage->pending - usage->cached;
}

bool usage_may_shrink(const struct usage *usage)
{
    return usage->cached || usage->pending || usage->releasing || usage->reserved;
}

size_t usage_charged(const struct usage *usage)
{
    return usage->held + usage->reserved + usage->releasing + usage->unpooled;
}

bool usage_within_limit(const struct usage *usage, size_t more)
{
    size_t limit = usage->policy.limit;
    return limit == SIZE_UNLIMITED || more <= size_left(limit, usage_charged(usage));
}

bool usage_add_unpooled(struct usage *usage, size_t size)
{
    bool fits = usage_within_limit(usage, size);
    usage->unpooled += fits ? size : 0;
    return fits;
}

void usage_remove_unpooled(struct usage *usage, size_t size)
{
    usage->unpooled -= size;
}

size_t usage_budget_left(const struct usage *usage)
{
    return size_left(usage->policy.max_stranded, usage->at_risk + usage->reserved_risk);
}

/* The initial segment is outside the cap: the user asked for it to be kept. */
static size_t kept_bytes(const struct usage *usage)
{
    return usage->initial_segment ? usage->initial_segment->size : 0;
}

static bool over_automatic_cap(const struct usage *usage, size_t held)
{
    /* With less slack than one segment, every free would release and nothing would be reused. */
    size_t slack = size_max(AUTO_CACHE_SLACK, usage->policy.grow);
    size_t peak = usage->peak_live;
    if (UNLIKELY(usage->expected)) {
        /* A miss also allows for the segments that other threads are asking the driver for. */
        size_t coming = size_max(usage->expected, usage->policy.grow) + usage->reserved;
        peak = size_max(peak, usage->live + usage->expected + usage->reserved);
        held += size_round_up(coming, DRIVER_PAGE);
    }
    return held - kept_bytes(usage) > peak + peak / 2 + slack;
}

bool usage_over_cache_cap(const struct usage *usage)
{
    if (usage->policy.max_cached == POLICY_AUTO_CACHE)
        return over_automatic_cap(usage, usage->held);
    const struct segment *initial = usage->initial_segment;
    size_t kept_and_cached = initial && initial->occupants == 0 ? initial->size : 0;
    return usage->cached - kept_and_cached > usage->policy.max_cached;
}

bool usage_cap_needs_releases_done(const struct usage *usage)
{
    return usage->policy.max_cached == POLICY_AUTO_CACHE &&
           over_automatic_cap(usage, usage->held + usage->releasing);
}
