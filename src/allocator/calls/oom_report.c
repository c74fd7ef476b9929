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

/* What a segment costs beyond the whole pages that the bare driver would spend on its blocks. */
static size_t cost_beyond_driver(const struct segment *segment)
{
    size_t bare = 0;
    for (const struct block *block = segment->lowest; block; block = block->higher)
        if (block_is_occupant(block))
            bare += size_round_up(block->size, block->size > SMALL_REQUEST_MAX ? DRIVER_PAGE : 1);
    return size_left(size_round_down(segment->size, DRIVER_PAGE), size_round_up(bare, DRIVER_PAGE));
}

/* The stranded bytes that are the pool's doing. The driver packs small blocks as the pool does. */
struct avoidable {
    size_t by_splitting;
    size_t in_initial;
};

static struct avoidable avoidable_in(const struct usage *usage)
{
    struct avoidable avoidable = {0};
    for (const struct pool *pool = usage->pools; pool; pool = pool->next) {
        for (struct tree_node *node = tree_first(&pool->segments, SEGMENTS_BY_ADDRESS); node;
             node = tree_next(&pool->segments, SEGMENTS_BY_ADDRESS, node)) {
            const struct segment *segment = (const struct segment *)node;
            if (segment->occupants > 0 && segment->kind == SEGMENT_LARGE)
                avoidable.by_splitting += cost_beyond_driver(segment);
            else if (segment->occupants > 0 && segment->kind == SEGMENT_INITIAL)
                avoidable.in_initial += cost_beyond_driver(segment);
        }
    }
    return avoidable;
}

static const char *advice_on_stranding(const struct usage *usage, size_t request, size_t available)
{
#define COULD_EXPLAIN "stranded bytes could explain this: try "
    struct avoidable lost = avoidable_in(usage);
    size_t pages = size_round_up(request, DRIVER_PAGE);
    if (!usage_stranding_explains(pages, available, lost.by_splitting + lost.in_initial))
        return NULL;
    if (usage_stranding_explains(pages, available, lost.in_initial))
        return COULD_EXPLAIN "a smaller GPUPOOL_INITIAL";
    if (usage->policy.max_stranded > 0 &&
        usage_stranding_explains(pages, available, lost.by_splitting))
        return COULD_EXPLAIN "GPUPOOL_MAX_STRANDED=0 or GPUPOOL_MODE=observe";
    return COULD_EXPLAIN "GPUPOOL_MODE=observe";
#undef COULD_EXPLAIN
}

/* The words for whatever setting could have let the request through, or NULL. */
static const char *advice(const struct device *device, const struct attempt *attempt,
                          size_t free_on_card)
{
    const struct usage *usage = &device->usage;
    size_t request = attempt->growth.request;
    size_t available = attempt->limit_refused ? size_left(usage->policy.limit, usage_charged(usage))
                                              : free_on_card;
    const char *on_stranding = advice_on_stranding(usage, request, available);
    if (on_stranding || !attempt->limit_refused)
        return on_stranding;
    return request <= size_left(device->capacity, usage->live + usage->unpooled)
               ? "raise GPUPOOL_LIMIT to let the process hold more"
               : "no limit would let it through: the card is too small for it";
}

void oom_report_print(struct device *device, const struct attempt *attempt)
{
    size_t free_on_card = 0;
    size_t total = 0;
    DRIVER(cuMemGetInfo_v2, &free_on_card, &total);

    device_lock(device);
    struct usage usage = device->usage;
    bool may_print = process_settings()->stats || !device->failure_reported;
    const char *hint = may_print ? advice(device, attempt, free_on_card) : NULL;
    bool wanted = process_settings()->stats || hint;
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
    if (attempt->limit_refused && usage_retained(&usage) > 0)
        message_add(&message, "; graphs and cudaMallocAsync's pools keep another %s",
                    SIZE_TEXT(usage_retained(&usage)));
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
    struct avoidable avoidable = avoidable_in(usage);
    call_log((struct event){.type = EVENT_OOM,
                            .device = (uint32_t)device->ordinal,
                            .size = size,
                            .kind = kind,
                            .cause = cause,
                            .live = usage->live + usage->unpooled,
                            .held = usage->held + usage->unpooled,
                            .stranded = usage_stranded(usage),
                            .avoidable = avoidable.by_splitting + avoidable.in_initial,
                            .used = used});
    device_unlock(device);
    writer_flush();
}
