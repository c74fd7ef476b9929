#include "pool/ledger.h"

#include "pool/segment.h"

#define AUTO_CACHE_SLACK (64 * MIB)

void ledger_init(struct ledger *ledger, struct policy policy)
{
    *ledger = (struct ledger){
        .policy = policy,
        .initial_due = policy.initial > 0 && !policy.observe,
    };
}

size_t ledger_stranded(const struct ledger *ledger)
{
    return ledger->held - ledger->live - ledger->rounding - ledger->pending - ledger->cached;
}

bool ledger_may_shrink(const struct ledger *ledger)
{
    return ledger->cached || ledger->pending || ledger->releasing || ledger->reserved;
}

size_t ledger_charged(const struct ledger *ledger)
{
    return ledger->held + ledger->reserved + ledger->releasing + ledger->unpooled;
}

bool ledger_within_limit(const struct ledger *ledger, size_t more)
{
    size_t limit = ledger->policy.limit;
    return limit == SIZE_UNLIMITED || more <= size_left(limit, ledger_charged(ledger));
}

size_t ledger_budget_left(const struct ledger *ledger)
{
    return size_left(ledger->policy.max_stranded, ledger->at_risk + ledger->reserved_risk);
}

/* The initial segment is outside the cap: the user asked for it to be kept. */
static size_t kept_bytes(const struct ledger *ledger)
{
    return ledger->initial_segment ? ledger->initial_segment->size : 0;
}

static bool over_automatic_cap(const struct ledger *ledger, size_t held)
{
    /* With less slack than one segment, every free would release and nothing would be reused. */
    size_t slack = size_max(AUTO_CACHE_SLACK, ledger->policy.grow);
    /* A miss also leaves room for the segments that other threads are asking the driver for. */
    size_t wanted = ledger->expected ? ledger->expected + ledger->reserved : 0;
    size_t peak = size_max(ledger->peak_live, ledger->live + wanted);
    size_t coming = wanted ? size_max(ledger->expected, ledger->policy.grow) + ledger->reserved : 0;
    return held - kept_bytes(ledger) + size_round_up(coming, DRIVER_PAGE) > peak + peak / 2 + slack;
}

bool ledger_over_cache_cap(const struct ledger *ledger)
{
    if (ledger->policy.max_cached == POLICY_AUTO_CACHE)
        return over_automatic_cap(ledger, ledger->held);
    const struct segment *initial = ledger->initial_segment;
    size_t kept_and_cached = initial && initial->occupants == 0 ? initial->size : 0;
    return ledger->cached - kept_and_cached > ledger->policy.max_cached;
}

bool ledger_cap_needs_releases_done(const struct ledger *ledger)
{
    return ledger->policy.max_cached == POLICY_AUTO_CACHE &&
           over_automatic_cap(ledger, ledger->held + ledger->releasing);
}
