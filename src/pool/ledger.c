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
bool ledger_over_cache_cap(const struct ledger *ledger)
{
    const struct segment *initial = ledger->initial_segment;
    size_t kept = initial ? initial->size : 0;
    if (ledger->policy.max_cached != POLICY_AUTO_CACHE) {
        size_t kept_and_cached = initial && initial->occupants == 0 ? kept : 0;
        return ledger->cached - kept_and_cached > ledger->policy.max_cached;
    }
    /* With less slack than one segment, every free would release and nothing would be reused. */
    size_t slack = size_max(AUTO_CACHE_SLACK, ledger->policy.grow);
    size_t peak = size_max(ledger->peak_live, ledger->live + ledger->expected);
    size_t coming = ledger->expected ? size_max(ledger->expected, ledger->policy.grow) : 0;
    return ledger->held - kept + size_round_up(coming, DRIVER_PAGE) > peak + peak / 2 + slack;
}
