#include "allocator/calls/oom_report.h"

#include <inttypes.h>
#include <unistd.h>

#include "allocator/device/process.h"
#include "allocator/lookup/current.h"
#include "base/clock.h"
#include "driver/driver.h"
#include "profile/log/writer.h"
#include "profile/stacks/call.h"

void oom_report_add_ladder(struct message *message, const struct attempt *attempt)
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
    size_t available = attempt->limit_refused ? size_left(usage->policy.limit, usage_charged(usage))
                                              : free_on_card;
    bool stranding_explains =
        usage_stranding_explains(attempt->growth.request, available, usage_stranded(usage));
    if (stranding_explains && usage->initial_segment)
        return "stranded bytes could explain this: try a smaller GPUPOOL_INITIAL";
    if (stranding_explains)
        return "stranded bytes could explain this: try GPUPOOL_MAX_STRANDED=0 or "
               "GPUPOOL_MODE=observe";
    return attempt->limit_refused ? "raise GPUPOOL_LIMIT to let the process hold more" : NULL;
}

void oom_report_print(struct device *device, const struct attempt *attempt)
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
    oom_report_add_ladder(&message, attempt);
    message_line(&message, "  live %s, cached %s, stranded %s", SIZE_TEXT(usage.live),
                 SIZE_TEXT(usage.cached), SIZE_TEXT(usage_stranded(&usage)));
    if (hint)
        message_line(&message, "  %s", hint);
    message_send(&message);
}

void oom_report_log(struct device *device, enum event_kind kind, size_t size,
                    enum event_cause cause)
{
    if (!queue_is_open() || !device)
        return;
    const struct context *current = kind == KIND_PINNED ? NULL : context_current();
    size_t used = current && current->device == device ? driver_used_on_card() : 0;
    const struct usage *usage = kind == KIND_PINNED ? &device->pinned : &device->usage;
    device_lock(device);
    call_log((struct event){.type = EVENT_OOM,
                            .device = (uint32_t)device->ordinal,
                            .size = size,
                            .kind = kind,
                            .cause = cause,
                            .live = usage->live + usage->unpooled,
                            .held = usage->held + usage->unpooled,
                            .stranded = usage_stranded(usage),
                            .used = used});
    device_unlock(device);
    writer_flush();
}
