/* A device's state as a few events, for a summary log and for the status file. */
#pragma once

#include "allocator/device/device.h"
#include "profile/live/live.h"
#include "profile/verdict/verdict.h"

/* Takes an event whose time is the clock's, or 0 for now. It may be called under any lock. */
typedef void event_sink(struct event event);

/* The one that adds to the log. */
void sample_to_log(struct event event);

void sample_put_holders(event_sink *sink, uint32_t device, const struct snapshot *snapshot);
void sample_put_sites(event_sink *sink, uint32_t device, const struct rank *rows, size_t count);

enum {
    SAMPLE_MOST_SITES = 100
};

/* Who holds a device's memory. It is too large for a thread's stack. */
struct sample {
    uint32_t device;
    struct live_peaks peaks;
    struct snapshot at_peak;
    struct sample_sites {
        struct rank of[SAMPLE_MOST_SITES];
        size_t count;
    } sites_at_peak, sites;
};

/* This is the slow part, so do it without the device's lock. */
void sample_rank(struct sample *sample, uint32_t device, size_t most_sites);

/* The largest holders at the peak of what was in use, where they are known, and then a `peak`. */
void sample_put_peak(event_sink *sink, const struct sample *sample);

/*
 * PyTorch's totals and the largest holders, which the second must follow with the levels and the
 * counts. That one needs the device's lock. Where a sample `begins_interval`, what they say of the
 * time since the last such sample starts afresh.
 */
void sample_put_present(event_sink *sink, const struct sample *sample, bool begins_interval);
void sample_put_totals(event_sink *sink, struct device *device, bool begins_interval);
