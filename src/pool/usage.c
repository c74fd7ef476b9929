#include "pool/usage.h"

#define AUTO_CACHE_SLACK (64 * MIB)

void usage_init(struct usage *usage, struct policy policy)
{
    *usage = (struct usage){
        .policy = policy,
        .most_held = policy.headroom > 0 ? 0 : SIZE_UNLIMITED,
        .host_share = SIZE_UNLIMITED,
        .initial_due = policy.initial > 0 && !policy.observe,
    };
}

size_t usage_stranded(const struct usage *usage)
{
    return usage->held - usage->live - usage->rounding - usage->pending - usage->cached;
}

bool usage_may_shrink(const struct usage *usage)
{
    return usage->cached || usage->pending || usage->releasing || usage->reserved ||
           usage->retention || usage->spare;
}

uint64_t usage_settled_state(const struct usage *usage)
{
    return usage_may_shrink(usage) ? 0 : usage->counters.allocations + usage->counters.frees;
}

size_t usage_retained(const struct usage *usage)
{
    return size_left(usage->stream_pools, usage->live_in_stream_pools) + usage->graphs;
}

size_t usage_charged(const struct usage *usage)
{
    return usage->held + usage->reserved + usage->releasing + usage->unpooled +
           usage_retained(usage) + usage->spare - usage->off_card;
}

size_t usage_left_under_limit(const struct usage *usage)
{
    return size_left(usage->policy.limit, usage_charged(usage));
}

bool usage_within_limit(const struct usage *usage, size_t more)
{
    return usage->policy.limit == SIZE_UNLIMITED || more <= usage_left_under_limit(usage);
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

bool usage_add_stream_ordered(struct usage *usage, size_t size)
{
    size_t kept = size_left(usage->stream_pools, usage->live_in_stream_pools);
    if (!usage_within_limit(usage, size_left(size, kept)))
        return false;
    usage->unpooled += size;
    usage->live_in_stream_pools += size;
    return true;
}

void usage_remove_stream_ordered(struct usage *usage, size_t size)
{
    usage->unpooled -= size;
    usage->live_in_stream_pools -= size;
}

size_t usage_budget_left(const struct usage *usage)
{
    size_t budget = usage->policy.max_stranded;
    if (usage->restrictions.no_splitting && budget != SIZE_UNLIMITED)
        return 0;
    return size_left(size_min(budget, usage->host_share), usage->at_risk + usage->reserved_risk);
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

bool usage_takes_headroom(const struct usage *usage, size_t cached)
{
    return (UNLIKELY(usage->held + usage->expected > usage->most_held) &&
            cached > USAGE_LEAST_CACHE) ||
           UNLIKELY(cached > usage->host_share);
}

size_t usage_allowed_retention(const struct usage *usage, size_t wanted)
{
    size_t cap = usage_takes_headroom(usage, usage->cached + wanted)
                     ? size_min(USAGE_LEAST_CACHE, usage_cache_cap(usage))
                     : usage_cache_cap(usage);
    return size_min(wanted, size_left(cap, usage->cached));
}

bool usage_over_cache_cap(const struct usage *usage)
{
    if (usage_takes_headroom(usage, usage->cached))
        return true;
    if (usage->policy.max_cached == POLICY_AUTO_CACHE)
        return over_automatic_cap(usage, usage->held);
    const struct segment *initial = usage->initial_segment;
    size_t kept_and_cached = initial && initial->occupants == 0 ? initial->size : 0;
    return usage->cached + usage->retention - kept_and_cached > usage_cache_cap(usage);
}

bool usage_cap_needs_releases_done(const struct usage *usage)
{
    return usage->policy.max_cached == POLICY_AUTO_CACHE &&
           over_automatic_cap(usage, usage->held + usage->releasing);
}

void usage_note_free_on_card(struct usage *usage, size_t free_bytes)
{
    if (usage->policy.headroom > 0)
        usage->most_held =
            size_left(usage->held + usage->releasing + free_bytes, usage->policy.headroom);
}

bool usage_is_one_off(const struct usage *usage, size_t segment_size, size_t cached)
{
    return cached > USAGE_LEAST_CACHE && usage->policy.releases_one_offs &&
           !(usage->reused.members & usage_size_bit(segment_size));
}

static void add_sizes(struct recent_sizes *sizes, uint64_t bits)
{
    sizes->members |= bits;
    sizes->noted |= bits;
}

void usage_note_given_back(struct usage *usage, size_t segment_size)
{
    add_sizes(&usage->given_back, usage_size_bit(segment_size));
}

void usage_note_wanted(struct usage *usage, size_t segment_size)
{
    uint64_t bit = usage_size_bit(segment_size);
    uint64_t about = bit << 1 | bit | bit >> 1;
    if (usage->given_back.members & about)
        add_sizes(&usage->reused, about);
}

static void age_sizes(struct recent_sizes *sizes, uint64_t now, uint64_t expired_until)
{
    for (uint64_t rest = sizes->members; rest; rest &= rest - 1) {
        int power = __builtin_ctzll(rest);
        if (sizes->noted >> power & 1)
            sizes->noted_at[power] = now;
        else if (sizes->noted_at[power] <= expired_until)
            sizes->members &= ~((uint64_t)1 << power);
    }
    sizes->noted = 0;
}

void usage_age(struct usage *usage, uint64_t now)
{
    usage->expired_until = size_left(now, usage->policy.idle_release);
    age_sizes(&usage->reused, now, usage->expired_until);
    age_sizes(&usage->given_back, now, usage->expired_until);
}
