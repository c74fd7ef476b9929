#include "allocator/status/sample.h"

#include "allocator/device/events.h"
#include "base/clock.h"
#include "profile/live/recovery.h"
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

void sample_put_sites(event_sink *sink, uint32_t device, const struct site_row *rows, size_t count)
{
    for (const struct site_row *row = rows; row < rows + count; row++) {
        struct event event = event_of_row(EVENT_SITE, device, &row->holder);
        event.library = row->library;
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

static struct event counts_of(const struct device *device, const struct counters *counters,
                              enum event_kind kind)
{
    struct event counts = {.type = EVENT_COUNTS, .device = (uint32_t)device->ordinal, .kind = kind};
    counts.allocations = counts.pooled = size_left(counters->allocations, counters->failures);
    counts.frees = counters->frees;
    counts.hits = counters->hits;
    counts.retries = counters->retries;
    counts.failing = recovery_is_awaited(counts.device, kind);
    return counts;
}

static void put_pinned(event_sink *sink, const struct device *device)
{
    const struct usage *usage = &device->pinned;
    struct event counts = counts_of(device, &usage->counters, KIND_PINNED);
    struct event levels = {.type = EVENT_LEVELS, .device = counts.device, .kind = KIND_PINNED};
    if (counts.allocations == 0 && !counts.failing)
        return;
    levels.live = levels.most_live = usage->live;
    levels.held = usage->held;
    levels.peak_live = usage->peak_live;
    levels.peak_held = usage->peak_held;
    counts.failures = usage->counters.failures;
    sink(levels);
    sink(counts);
}

void sample_put_totals(event_sink *sink, struct device *device, bool begins_interval)
{
    ASSERT_LOCKED(&device->lock);
    struct device_totals *totals = &device->totals;
    struct counters counters = device_counters(device);
    struct event counts = counts_of(device, &counters, KIND_DEVICE);
    struct event levels = {.type = EVENT_LEVELS, .device = counts.device, .kind = KIND_DEVICE};
    if (device->spill.episodes > 0)
        sink(events_describe_spill(device));

    device_update_peaks(device);
    size_t beyond_pool = device_beyond_pool(device) + totals->live_uncounted;
    levels.live = device->usage.live + beyond_pool;
    levels.held = device->usage.held + beyond_pool;
    levels.most_live = size_max(begins_interval ? totals->recent_peak_live : 0, levels.live);
    totals->peak_live = size_max(totals->peak_live, levels.live);
    totals->peak_held = size_max(totals->peak_held, levels.held);
    levels.retained = totals->retained;
    levels.peak_live = totals->peak_live;
    levels.peak_held = totals->peak_held;
    levels.used = totals->used_on_card;
    if (begins_interval)
        totals->recent_peak_live = levels.live;
    sink(levels);

    counts.allocations += totals->unpooled_allocations;
    counts.frees += totals->unpooled_frees;
    counts.failures = totals->failures;
    counts.tensor_failures = totals->tensor_failures;
    sink(counts);
    put_pinned(sink, device);
}
