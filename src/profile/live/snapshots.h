/* Who holds what is live, now or at the peak, and how PyTorch's cache divides. */
#pragma once

#include "profile/live/largest.h"

/* The most that emptying PyTorch's cache could release. UINT64_MAX where that is not known. */
uint64_t live_most_releasable(uint32_t device);

void live_snapshot_failure(const struct event *oom, const struct call_site *call,
                           struct snapshot *snapshot);
void live_snapshot_peak(uint32_t device, struct snapshot *snapshot);

/* As sites_keep_text. NULL too where the device is not open. */
const char *live_keep_text(uint32_t device, const char *text);

/* As largest_list. */
size_t live_list_sites(uint32_t device, bool at_peak, struct rank *rows, size_t most);
