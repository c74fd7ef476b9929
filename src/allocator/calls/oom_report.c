#include "allocator/calls/oom_report.h"

#include <inttypes.h>
#include <unistd.h>

#include "allocator/device/process.h"
#include "base/clock.h"
#include "driver/driver.h"

#define PLURAL(count, one, many) (count), (count) == 1 ? (one) : (many)

static void add_ladder(struct message *message, const struct attempt *attempt)
{
    const struct growth *growth = &attempt->growth;
    if (!growth_is_exact(growth) || growth->wanted != growth->size)
        message_add(message, "a segment of %s", SIZE_TEXT(growth->wanted));
    if (growth->steps > 0) {
        unsigned permille = (unsigned)(process_settings()->retry_rate * 2000 + 1) / 2;
        message_add(message, ", then %u %s of %u", PLURAL(growth->steps, "step", "steps"),
                    permille / 10);
        if (permille % 10)
            message_add(message, ".%u", permille % 10);
        message_add(message, "%% down to %s", SIZE_TEXT(growth->last_step));
    }
    if (growth_is_exact(growth))
        message_add(message, "%sexactly the request",
                    growth->wanted != growth->size ? ", then " : "");
    if (attempt->reclaimed)
        message_add(message, ", then again after finishing pending frees and releasing %s of cache",
                    SIZE_TEXT(attempt->released));
    if (attempt->asked_neighbours)
        message_add(message, ", then again after asking other processes for theirs");
    if (attempt->waited > 0)
        message_add(message, ", and kept on for %" PRIu64 " ms", attempt->waited / MILLISECOND);
}

/* The words for whatever setting could have let the request through, or NULL. */
static const char *advice(const struct usage *usage, const struct attempt *attempt,
                          size_t free_on_card)
{
    size_t stranded = usage_stranded(usage);
    size_t room = attempt->limit_refused ? size_left(usage->policy.limit, usage_charged(usage))
                                         : free_on_card;
    bool stranding_explains = stranded > 0 && attempt->growth.request <= room + stranded;
    if (stranding_explains && usage->initial_segment)
        return "stranded bytes could explain this: try a smaller GPUPOOL_INITIAL";
    if (stranding_explains)
        return "stranded bytes could explain this: try GPUPOOL_MAX_STRANDED=0 or "
               "GPUPOOL_MODE=observe";
    return attempt->limit_refused ? "raise GPUPOOL_LIMIT to let the process hold more" : NULL;
}

void oom_report(struct device *device, const struct attempt *attempt)
{
    size_t free_on_card = 0;
    size_t total = 0;
    DRIVER(cuMemGetInfo_v2, &free_on_card, &total);

    device_lock(device);
    struct usage usage = device->usage;
    const char *hint = advice(&usage, attempt, free_on_card);
    bool wanted = process_settings()->stats || (hint && !device->failure_reported);
    device->failure_reported |= wanted;
    device_unlock(device);
    if (!wanted)
        return;

    struct message message = {0};
    message_line(&message, "out of memory: %s requested on device %d (%s), pid %d",
                 SIZE_TEXT(attempt->growth.request), device->ordinal, device->name, getpid());
    if (attempt->limit_refused)
        message_line(&message, "  refused by the limit: GPUPOOL_LIMIT is %s, and %s is held",
                     SIZE_TEXT(usage.policy.limit), SIZE_TEXT(usage.held));
    else
        message_line(&message, "  refused by the card: %s of its %s is free",
                     SIZE_TEXT(free_on_card), SIZE_TEXT(device->capacity));
    if (attempt->limit_refused && usage.unpooled > 0)
        message_add(&message, ", beside %s from allocators that are not pooled",
                    SIZE_TEXT(usage.unpooled));
    message_line(&message, "  tried ");
    add_ladder(&message, attempt);
    message_line(&message, "  live %s, cached %s, stranded %s", SIZE_TEXT(usage.live),
                 SIZE_TEXT(usage.cached), SIZE_TEXT(usage_stranded(&usage)));
    if (hint)
        message_line(&message, "  %s", hint);
    message_send(&message);
}

static void add_device_memory(struct message *message, const struct device *device)
{
    const struct counters *counters = &device->counters;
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
        add_ladder(message, &device->last_rescue);
    }
}

static void add_summary(struct message *message, const struct device *device)
{
    const struct counters *pinned = &device->pinned_counters;
    if (device->counters.allocations + pinned->allocations + device->staged_copies == 0)
        return;
    message_line(message, "device %d (%s), pid %d", device->ordinal, device->name, getpid());
    if (device->counters.allocations > 0)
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
    if (!process_was_active() || !process_settings()->stats)
        return;
    bool any = false;
    FOR_EACH_DEVICE (device) {
        struct message message = {0};
        if (!thread_lock_within_a_second(&device->lock))
            return;
        add_summary(&message, device);
        pthread_mutex_unlock(&device->lock);
        any |= message.length > 0;
        message_send(&message);
    }
    if (!any)
        MESSAGE("pid %d used CUDA, but made no cudaMalloc or cuMemAlloc call", getpid());
}
