#include "pool/ledger.h"

static struct balance balance_of(const struct usage *usage)
{
    const struct counters *counters = &usage->counters;
    return (struct balance){.live = usage->live,
                            .held = usage->held,
                            .stranded = usage_stranded(usage),
                            .peak_live = usage->peak_live,
                            .peak_held = usage->peak_held,
                            .pooled = *counters,
                            .allocations = size_left(counters->allocations, counters->failures),
                            .frees = counters->frees,
                            .failures = counters->failures};
}

struct balance ledger_pinned_balance(const struct ledger *ledger)
{
    return balance_of(&ledger->pinned);
}

static size_t live_beyond_pools(const struct ledger *ledger)
{
    return ledger->unpooled.live + ledger->spilled.live;
}

struct balance ledger_device_balance(const struct ledger *ledger)
{
    struct balance balance = balance_of(&ledger->card);
    balance.live += live_beyond_pools(ledger);
    balance.held += live_beyond_pools(ledger);
    balance.off_card = ledger_off_card(ledger);
    balance.peak_live = ledger->peak_live;
    balance.peak_held = ledger->peak_held;
    balance.pooled.frees += ledger->spilled.counters.frees;
    balance.allocations += ledger->unpooled.allocations;
    balance.frees = balance.pooled.frees + ledger->unpooled.frees;
    balance.pooled.allocations += ledger->retained.allocations;
    balance.pooled.hits += ledger->retained.hits;
    balance.failures = ledger->history.failures;
    return balance;
}

void ledger_update_peaks(struct ledger *ledger)
{
    struct usage *card = &ledger->card;
    size_t beyond = live_beyond_pools(ledger);
    ledger->recent_peak_live = size_max(ledger->recent_peak_live, card->recent_peak_live + beyond);
    card->recent_peak_live = card->live;
    ledger->recent_peak_spilled = size_max(ledger->recent_peak_spilled, ledger_spilled(ledger));
    ledger->peak_spilled = size_max(ledger->peak_spilled, ledger->recent_peak_spilled);
    ledger->peak_live = size_max(ledger->peak_live, ledger->recent_peak_live);
    ledger->peak_held = size_max(size_max(ledger->peak_held, card->held + beyond),
                                 size_max(card->peak_held, ledger->peak_live));
}

void ledger_count_unpooled(struct ledger *ledger, size_t on_card, bool is_given)
{
    struct unpooled *unpooled = &ledger->unpooled;
    ledger_update_peaks(ledger);
    unpooled->live += is_given ? on_card : -on_card;
    unpooled->peak = size_max(unpooled->peak, unpooled->live);
    ++*(is_given ? &unpooled->allocations : &unpooled->frees);
}

struct balance ledger_sample(struct ledger *ledger, bool begins_interval, size_t *most)
{
    ledger_update_peaks(ledger);
    struct balance balance = ledger_device_balance(ledger);
    balance.live += ledger->measured.live_uncounted;
    balance.held += ledger->measured.live_uncounted;
    balance.peak_live = ledger->peak_live = size_max(ledger->peak_live, balance.live);
    balance.peak_held = ledger->peak_held = size_max(ledger->peak_held, balance.held);
    *most = size_max(begins_interval ? ledger->recent_peak_live : 0, balance.live);
    if (begins_interval)
        ledger->recent_peak_live = balance.live;
    return balance;
}
