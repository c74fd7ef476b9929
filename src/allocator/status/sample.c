#include "allocator/status/sample.h"

#include <stdlib.h>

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

/* On the heap, because the thread may have little stack. */
static void put_largest_sites(event_sink *sink, uint32_t device, size_t most, bool at_peak)
{
    struct site_row *rows = most > 0 && live_is_open(device) ? malloc(most * sizeof *rows) : NULL;
    if (rows)
        sample_put_sites(sink, device, rows, live_list_sites(device, at_peak, rows, most));
    free(rows);
}

void sample_put_peak(event_sink *sink, uint32_t device, size_t most_sites)
{
    struct live_peaks peaks = live_peaks_of(device);
    struct snapshot snapshot = {0};
    if (peaks.in_use == 0)
        return;
    live_snapshot_peak(device, &snapshot);
    sample_put_holders(sink, device, &snapshot);
    put_largest_sites(sink, device, most_sites, true);
    sink((struct event){.type = EVENT_PEAK,
                        .device = device,
                        .size = peaks.in_use,
                        .age = clock_now() - peaks.time});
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
    sink(levels);
    sink(counts);
}

void sample_put_present(event_sink *sink, struct device *device, size_t most_sites,
                        bool begins_interval)
{
    ASSERT_LOCKED(&device->lock);
    struct device_totals *totals = &device->totals;
    struct counters counters = device_counters(device);
    struct event counts = counts_of(device, &counters, KIND_DEVICE);
    struct event levels = {.type = EVENT_LEVELS, .device = counts.device, .kind = KIND_DEVICE};
    struct event tensors;
    if (live_totals(counts.device, begins_interval ? TOTALS_OF_INTERVAL : TOTALS_OF_RUN, &tensors))
        sink(tensors);
    if (device->spill.spells > 0)
        sink(events_describe_spill(device));
    put_largest_sites(sink, counts.device, most_sites, false);

    device_update_peaks(device);
    levels.live = device->usage.live + device_beyond_pool(device);
    levels.held = device->usage.held + device_beyond_pool(device);
    levels.most_live = begins_interval ? totals->recent_peak_live : levels.live;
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
