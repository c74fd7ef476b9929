/* The summary that GPUPOOL_STATS prints at exit. */
#include <inttypes.h>
#include <unistd.h>

#include "allocator/calls/oom_report.h"
#include "allocator/device/process.h"
#include "base/thread.h"

static void add_device_memory(struct message *message, const struct device *device)
{
    const struct counters *counters = &device->usage.counters;
    uint64_t hit_permille = counters->hits * 1000 / counters->allocations;
    message_line(message,
                 "  %" PRIu64 " %s, %" PRIu64 " %s, hit rate %" PRIu64 ".%" PRIu64 "%%, %" PRIu64
                 " %s, %" PRIu64 " %s",
                 PLURAL(counters->allocations, "allocation", "allocations"),
                 PLURAL(counters->frees, "free", "frees"), hit_permille / 10, hit_permille % 10,
                 PLURAL(counters->retries, "retry", "retries"),
                 PLURAL(counters->failures, "failure", "failures"));
    message_line(message, "  peak live %s, peak held %s", SIZE_TEXT(device->usage.peak_live),
                 SIZE_TEXT(device->usage.peak_held));
    if (device->last_rescue.asks > 0) {
        message_line(message, "  last rescue, of a %s request: tried ",
                     SIZE_TEXT(device->last_rescue.growth.request));
        oom_report_add_ladder(message, &device->last_rescue);
    }
}

static void add_summary(struct message *message, const struct device *device)
{
    const struct counters *pinned = &device->pinned.counters;
    if (device->usage.counters.allocations + pinned->allocations + device->staged_copies == 0)
        return;
    message_line(message, "device %d (%s), pid %d", device->ordinal, device->name, getpid());
    if (device->usage.counters.allocations > 0)
        add_device_memory(message, device);
    if (device->released_idle + device->released_to_neighbours > 0)
        message_line(message, "  gave back %s while idle, and %s when other processes asked",
                     SIZE_TEXT(device->released_idle), SIZE_TEXT(device->released_to_neighbours));
    if (pinned->allocations > 0)
        message_line(message,
                     "  pinned: %" PRIu64 " %s, %" PRIu64 " %s, peak live %s, peak held %s",
                     PLURAL(pinned->allocations, "allocation", "allocations"),
                     PLURAL(pinned->hits, "hit", "hits"), SIZE_TEXT(device->pinned.peak_live),
                     SIZE_TEXT(device->pinned.peak_held));
    if (device->staged_copies > 0)
        message_line(message, "  staged %" PRIu64 " %s of pageable memory, %s in all",
                     PLURAL(device->staged_copies, "copy", "copies"),
                     SIZE_TEXT(device->staged_bytes));
}

/* Nothing is freed at exit: other threads and later destructors may still be using the pools. */
__attribute__((destructor)) static void report_summary(void)
{
    if (!process_exits_active() || !process_settings()->stats)
        return;
    bool any = false;
    FOR_EACH_DEVICE (device) {
        struct message message = {0};
        if (!thread_lock_within_a_second(&device->lock))
            return;
        add_summary(&message, device);
        lock_release(&device->lock);
        any |= message.length > 0;
        message_send(&message);
    }
    if (!any)
        MESSAGE("pid %d used CUDA, but made no cudaMalloc or cuMemAlloc call", getpid());
}
