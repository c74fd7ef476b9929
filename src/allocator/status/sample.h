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
void sample_put_sites(event_sink *sink, uint32_t device, const struct site_row *rows, size_t count);

/* The largest holders at the peak of what was in use, where they are known, and then a `peak`. */
void sample_put_peak(event_sink *sink, uint32_t device, size_t most_sites);

enum {
    SAMPLE_MOST_SITES = 100
};

/*
 * PyTorch's totals, the largest holders, the levels and the counts. Where it `begins_interval`,
 * what they say of the time since the last such sample starts afresh. Needs the device's lock.
 */
void sample_put_present(event_sink *sink, struct device *device, size_t most_sites,
                        bool begins_interval);
