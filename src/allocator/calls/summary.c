/* What is printed at exit: the summary of GPUPOOL_STATS=on, and the verdict on a failure. */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "allocator/device/process.h"
#include "allocator/failure/announce.h"
#include "allocator/memory/spill_episode.h"
#include "allocator/status/sample.h"
#include "allocator/status/summary_log.h"
#include "profile/live/snapshots.h"
#include "profile/log/queue.h"
#include "profile/verdict/wording.h"

static void add_device_memory(struct message *message, const struct device *device)
{
    const struct counters *counters = &device->ledger.card.counters;
    uint64_t frees = ledger_device_balance(&device->ledger).pooled.frees;
    uint64_t hit_permille = counters->hits * 1000 / counters->allocations;
    message_line(message,
                 "  %" PRIu64 " %s, %" PRIu64 " %s, hit rate %" PRIu64 ".%" PRIu64 "%%, %" PRIu64
                 " %s, %" PRIu64 " %s",
                 PLURAL(counters->allocations, "allocation", "allocations"),
                 PLURAL(frees, "free", "frees"), hit_permille / 10, hit_permille % 10,
                 PLURAL(counters->retries, "retry", "retries"),
                 PLURAL(device->ledger.history.failures, "failure", "failures"));
    message_line(message, "  peak live %s, peak held %s",
                 SIZE_TEXT(size_min(device->ledger.card.peak_live, device_whole(device))),
                 SIZE_TEXT(size_min(device->ledger.card.peak_held, device_whole(device))));
    if (device->last_rescue.asks > 0) {
        message_line(message, "  last rescue, of a %s request: tried ",
                     SIZE_TEXT(device->last_rescue.growth.request));
        record_add_ladder(message, &device->last_rescue);
    }
}

static void add_unpooled(struct message *message, const struct ledger *ledger)
{
    message_line(message, "  not pooled: %" PRIu64 " %s, peak live %s",
                 PLURAL(ledger->unpooled.allocations, "allocation", "allocations"),
                 SIZE_TEXT(ledger->unpooled.peak));
    if (ledger->retained.allocations > 0)
        message_add(message, "; %" PRIu64 " %s in memory that gpupool had cudaMallocAsync keep",
                    PLURAL(ledger->retained.hits, "was a hit", "were hits"));
}

static void add_summary(struct message *message, const struct device *device)
{
    const struct counters *pinned = &device->ledger.pinned.counters;
    if (device->ledger.card.counters.allocations + pinned->allocations +
            device->ledger.history.staged_copies + device->ledger.unpooled.allocations ==
        0)
        return;
    message_line(message, "device %d (%s), pid %d", device->ordinal, device->name, getpid());
    if (device->ledger.card.counters.allocations > 0)
        add_device_memory(message, device);
    if (device->ledger.unpooled.peak > 0)
        add_unpooled(message, &device->ledger);
    if (device->ledger.history.released_idle + device->ledger.history.released_to_neighbours > 0)
        message_line(message, "  gave back %s while idle, and %s when other processes asked",
                     SIZE_TEXT(device->ledger.history.released_idle),
                     SIZE_TEXT(device->ledger.history.released_to_neighbours));
    if (device->ledger.history.spill_episodes > 0)
        message_line(message,
                     "  spilled to host memory %" PRIu64 " %s, for %" PRIu64 " ms in all; peak %s",
                     PLURAL(device->ledger.history.spill_episodes, "time", "times"),
                     device->ledger.history.spill_duration / MILLISECOND,
                     SIZE_TEXT(device->ledger.peak_spilled));
    if (device->ledger.history.framework_flushes > 0)
        message_line(message,
                     "  had PyTorch or CuPy empty its cache %" PRIu64 " %s, when memory ran out",
                     PLURAL(device->ledger.history.framework_flushes, "time", "times"));
    if (pinned->allocations > 0)
        message_line(
            message, "  pinned: %" PRIu64 " %s, %" PRIu64 " %s, peak live %s, peak held %s",
            PLURAL(pinned->allocations, "allocation", "allocations"),
            PLURAL(pinned->hits, "hit", "hits"), SIZE_TEXT(device->ledger.pinned.peak_live),
            SIZE_TEXT(device->ledger.pinned.peak_held));
    if (device->ledger.history.staged_copies > 0)
        message_line(
            message,
            "  staged %" PRIu64
            " %s of pageable memory, %s in all, through pinned buffers that are counted above",
            PLURAL(device->ledger.history.staged_copies, "copy", "copies"),
            SIZE_TEXT(device->ledger.history.staged_bytes));
}

static void add_tensors(struct message *message, const struct device *device,
                        const struct live_peaks *peaks)
{
    message_line(message,
                 "  PyTorch: peak %s in tensors, with %s free in its cache; peak reserved %s",
                 SIZE_TEXT(peaks->tensors), SIZE_TEXT(peaks->cached), SIZE_TEXT(peaks->reserved));
    if (device->ledger.history.tensor_failures > 0)
        message_add(message, "; %" PRIu64 " out-of-memory %s",
                    PLURAL(device->ledger.history.tensor_failures, "error", "errors"));
}

/* False where it had nothing to say. */
static bool print_summary(struct device *device)
{
    struct live_peaks peaks = live_peaks_of((uint32_t)device->ordinal);
    struct snapshot snapshot = {0};
    live_snapshot_peak((uint32_t)device->ordinal, &snapshot);
    static char buffer[VERDICT_LONGEST_TEXT];
    struct text text = TEXT_IN(buffer);
    struct message message = {0};
    if (!spin_lock_take_within_a_second(&device->lock))
        return true;
    add_summary(&message, device);
    if (message.length > 0 && snapshot.tensors.are_seen)
        add_tensors(&message, device, &peaks);
    spin_lock_release(&device->lock);
    if (message.length == 0)
        return false;
    text_format(&text, "%s\n", message.text);
    wording_add_lines(&text, "gpupool:   ", "at the peak, by line", &snapshot, peaks.in_use);
    message_send_lines(text.start, text.length);
    return true;
}

static void log_last_totals(uint32_t device)
{
    static struct sample sample;
    struct event tensors;
    if (live_totals(device, TOTALS_OF_INTERVAL, &tensors))
        sample_to_log(tensors);
    sample_rank(&sample, device, 0);
    sample_put_peak(sample_to_log, &sample);
}

static void announce(int status, void *unused)
{
    announce_at_exit(status);
}

/* Nothing is freed at exit: other threads and later destructors may still be using the pools. */
__attribute__((destructor)) static void report_at_exit(void)
{
    if (!process_exits_active())
        return;
    bool wanted = process_settings()->stats == STATS_ON;
    bool any = false;
    FOR_EACH_DEVICE (device)
        if (!live_is_unlocked((uint32_t)device->ordinal))
            return;
    FOR_EACH_DEVICE (device)
        episode_finish_at_exit(device);
    summary_log_finish();
    FOR_EACH_DEVICE (device) {
        if (queue_wants(EVENT_ALLOC))
            log_last_totals((uint32_t)device->ordinal);
        any |= wanted && print_summary(device);
    }
    if (wanted && !any)
        MESSAGE("pid %d used CUDA, but made no cudaMalloc or cuMemAlloc call", getpid());
    /* For the exit status. A handler that is registered now runs after every destructor. */
    on_exit(announce, NULL);
}
