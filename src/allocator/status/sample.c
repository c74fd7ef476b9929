#include "allocator/status/sample.h"

#include "allocator/device/events.h"
#include "base/clock.h"
#include "profile/live/recovery.h"
#include "profile/live/snapshots.h"
#include "profile/log/queue.h"

void sample_to_log(struct event event)
{
    event.t = event.t ? queue_time_of(event.t) : 0;
    queue_add(&event, 0);
}

static struct event event_of_row(enum event_type type, uint32_t device,
                                 const struct holder_row *row)
{
    struct event event = {.type = type, .device = device, .size = row->bytes};
    event.name = row->name;
    event.basis = row->basis;
    event.growth = row->growth;
    event.steps = row->steps;
    event.rate = row->rate;
    event.cached = row->cached;
    return event;
}

void sample_put_holders(event_sink *sink, uint32_t device, const struct snapshot *snapshot)
{
    for (int role = ROLE_LINE; role < ROLES; role++) {
        for (size_t i = 0; i < snapshot->rows[role].count; i++) {
            struct event event = event_of_row(EVENT_HOLDER, device, &snapshot->rows[role].of[i]);
            event.role = (enum event_role)role;
            sink(event);
        }
    }
}

void sample_put_sites(event_sink *sink, uint32_t device, const struct rank *rows, size_t count)
{
    for (const struct rank *row = rows; row < rows + count; row++) {
        struct event event = event_of_row(EVENT_SITE, device, &row->holder);
        event.library = row->qualifier;
        event.blocks = row->blocks;
        sink(event);
    }
}

void sample_rank(struct sample *sample, uint32_t device, size_t most_sites)
{
    sample->device = device;
    sample->peaks = live_peaks_of(device);
    sample->at_peak = (struct snapshot){0};
    live_snapshot_peak(device, &sample->at_peak);
    sample->sites_at_peak.count =
        live_list_sites(device, true, sample->sites_at_peak.of, most_sites);
    sample->sites.count = live_list_sites(device, false, sample->sites.of, most_sites);
}

void sample_put_peak(event_sink *sink, const struct sample *sample)
{
    if (sample->peaks.in_use == 0)
        return;
    sample_put_holders(sink, sample->device, &sample->at_peak);
    sample_put_sites(sink, sample->device, sample->sites_at_peak.of, sample->sites_at_peak.count);
    sink((struct event){.type = EVENT_PEAK,
                        .device = sample->device,
                        .size = sample->peaks.in_use,
                        .age = clock_now() - sample->peaks.time});
}

void sample_put_present(event_sink *sink, const struct sample *sample, bool begins_interval)
{
    struct event tensors;
    if (live_totals(sample->device, begins_interval ? TOTALS_OF_INTERVAL : TOTALS_OF_RUN, &tensors))
        sink(tensors);
    sample_put_sites(sink, sample->device, sample->sites.of, sample->sites.count);
}

static void put_balance(event_sink *sink, struct event levels, struct balance balance,
                        uint64_t tensor_failures)
{
    struct event counts = {.type = EVENT_COUNTS, .device = levels.device, .kind = levels.kind};
    levels.type = EVENT_LEVELS;
    levels.live = balance.live;
    levels.held = balance.held;
    levels.peak_live = balance.peak_live;
    levels.peak_held = balance.peak_held;
    counts.allocations = balance.allocations;
    counts.frees = balance.frees;
    counts.failures = balance.failures;
    counts.pooled = size_left(balance.pooled.allocations, balance.pooled.failures);
    counts.hits = balance.pooled.hits;
    counts.retries = balance.pooled.retries;
    counts.tensor_failures = tensor_failures;
    counts.failing = recovery_is_awaited(counts.device, counts.kind);
    if (counts.kind == KIND_PINNED && counts.allocations == 0 && !counts.failing)
        return;
    sink(levels);
    sink(counts);
}

void sample_put_totals(event_sink *sink, struct device *device, bool begins_interval)
{
    ASSERT_LOCKED(&device->lock);
    struct ledger *ledger = &device->ledger;
    struct event levels = {.device = (uint32_t)device->ordinal, .kind = KIND_DEVICE};
    struct event pinned = {.device = levels.device, .kind = KIND_PINNED};
    if (ledger->history.spill_episodes > 0)
        sink(events_describe_spill(device));
    struct balance balance = ledger_sample(ledger, begins_interval, &levels.most_live);
    levels.retained = ledger->measured.retained;
    levels.used = ledger->measured.used_on_card;
    put_balance(sink, levels, balance, ledger->history.tensor_failures);
    pinned.most_live = ledger->pinned.live;
    put_balance(sink, pinned, ledger_pinned_balance(ledger), 0);
}
