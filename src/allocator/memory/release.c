#include "allocator/memory/release.h"

#include <utlist.h>

#include "allocator/device/capture.h"
#include "allocator/device/events.h"
#include "allocator/handles/handles.h"
#include "allocator/memory/mapping.h"
#include "allocator/paging/pages.h"
#include "allocator/unpooled/retention.h"
#include "allocator/unpooled/stream_pools.h"
#include "driver/driver.h"
#include "host/host_room.h"

#define PAUSE_BETWEEN_MEASUREMENTS (100 * MILLISECOND)

/* The program can take gigabytes a second with malloc, unseen, so the cache keeps well clear. */
enum {
    PARTS_OF_THE_ROOM = 8
};

static void note_room(struct usage *usage, size_t room)
{
    usage->host_share = (room + usage->cached) / PARTS_OF_THE_ROOM;
}

void release_measure_host_relock(struct device *device)
{
    uint64_t now = clock_now();
    if (now < device->next_host_measurement)
        return;
    device->next_host_measurement = now + PAUSE_BETWEEN_MEASUREMENTS;
    device_unlock(device);
    size_t room = host_room("");
    device_lock(device);
    note_room(&device->ledger.pinned, room);
    if (device->is_integrated)
        note_room(&device->ledger.card, room);
}

static void free_in_driver(struct heap_span segment)
{
    segment.heap->backing->free(segment.address);
}

static void free_and_log(struct heap_span segment)
{
    struct release_note note;
    events_release_begin(&note, segment, 0);
    free_in_driver(segment);
    events_release_end(&note, true);
}

static bool free_each(const struct heap *heap, const struct segment *segments,
                      void (*release)(struct heap_span segment))
{
    for (; segments; segments = segments->next)
        release(heap_span_of_segment(heap, segments));
    return true;
}

/* In relaxed mode only a faulted or departing context refuses, and its memory goes with it. */
static void give_back(const struct heap *heap, const struct segment *segments,
                      void (*release)(struct heap_span segment))
{
    const struct context *context = heap->context;
    bool pushed;
    struct inflight inflight;
    device_unlock_inflight(context->device, &inflight);
    driver_enter_context(context->handle, &pushed);
    IN_RELAXED_MODE(free_each(heap, segments, release));
    driver_leave_context(pushed);
    device_lock_inflight(context->device, &inflight);
}

static struct segment *evict(struct pool *pool, struct release_choice choice)
{
    if (choice.which != RELEASE_ONE_SURPLUS)
        return choice.which == RELEASE_ALL ? pool_evict_all(pool) : cache_evict_surplus(pool);
    struct segment *segment = cache_surplus_up_to(pool, choice.largest);
    if (segment)
        pool_evict(pool, segment);
    return segment;
}

size_t release_chosen_relock(struct heap *heap, struct release_choice choice)
{
    if (!context_hold_relock(heap->context))
        return 0;
    struct segment *segments = evict(&heap->pool, choice);
    if (segments)
        give_back(heap, segments, free_and_log);
    size_t bytes = pool_released(heap->pool.usage, segments);
    context_drop(heap->context);
    return bytes;
}

void release_unrecorded_relock(const struct heap *heap, CUdeviceptr address)
{
    give_back(heap, &(struct segment){.address = address}, free_in_driver);
}

static void release_surplus(struct heap *heap)
{
    if (heap->pool.range)
        mapping_release_relock(heap, MAPPING_SURPLUS);
    if (cache_surplus(&heap->pool))
        release_chosen_relock(heap, (struct release_choice){.which = RELEASE_SURPLUS});
}

SLOW_PATH void release_after_free_relock(struct heap *heap)
{
    release_collect_frees_relock(heap->context);
    /* Pinned heaps share one cap, and the one just used has the best claim to it. */
    if (!heap_is_on_card(heap)) {
        release_measure_host_relock(heap->context->device);
        device_share_pinned_cap(heap->context->device);
        FOR_EACH_HEAP (other, heap->context)
            if (other != heap && other->pool.usage == heap->pool.usage)
                release_surplus(other);
    }
    release_surplus(heap);
}

void release_collect_frees_relock(struct context *context)
{
    async_free_collect_relock(context);
    deferred_settle_relock(context, SETTLE_IF_DONE);
}

void release_finish_frees_relock(struct device *device)
{
    struct context *context;
    device_await_inflight_relock(device);
    async_free_finish_all_relock(device);
    LL_FOREACH (device->contexts, context)
        deferred_settle_relock(context, SETTLE_BY_WAITING);
}

size_t release_at_once_relock(struct device *device, const struct usage *usage)
{
    struct pool *handles =
        usage == &device->ledger.card ? &device->handles : &device->spilled_handles;
    bool has_handles = handles->usage == usage && handles->cache;
    bool retains = usage->retention > 0;
    bool has_spare = usage->spare > 0;
    if (!has_handles && !retains && !has_spare)
        return 0;
    device_unlock(device);
    size_t bytes = (has_handles ? handles_give_back(device, handles, false) : 0) +
                   (retains ? retention_give_back(device) : 0) +
                   (has_spare ? pages_release_spare(device, usage != &device->ledger.card) : 0);
    device_lock(device);
    return bytes;
}

size_t release_cache_relock(struct device *device, const struct usage *usage)
{
    size_t bytes = release_at_once_relock(device, usage);
    struct context *context;
    ASSERT_LOCKED(&device->lock);
    if (usage == &device->ledger.pinned)
        async_free_retire_pinned_relock(device);
    LL_FOREACH (device->contexts, context)
        FOR_EACH_HEAP (heap, context)
            if (heap->pool.usage == usage)
                bytes += mapping_release_relock(heap, MAPPING_ALL) +
                         release_chosen_relock(heap, (struct release_choice){.which = RELEASE_ALL});
    device_await_inflight_relock(device);
    return bytes;
}

/* The driver's own pools. */

/* What they keep, where that is in the way of so many more bytes; or else 0. */
static size_t in_the_way(struct device *device, size_t size)
{
    const struct usage *usage = &device->ledger.card;
    device_lock(device);
    size_t bytes = usage_within_limit(usage, size_max(size, 1)) ? 0 : usage_retained(usage);
    device_unlock(device);
    return bytes;
}

static void synchronize_contexts(struct device *device)
{
    device_lock(device);
    for (struct context *context = device->contexts; context; context = context->next) {
        bool pushed;
        if (!context_hold_relock(context))
            continue;
        if (capture_forbid(context)) {
            device_unlock(device);
            if (driver_enter_context(context->handle, &pushed) == CUDA_SUCCESS)
                DRIVER(cuCtxSynchronize);
            driver_leave_context(pushed);
            device_lock(device);
            capture_allow(context);
        }
        context_drop(context);
    }
    device_unlock(device);
}

bool release_drivers_pools(struct device *device, size_t size)
{
    size_t before = in_the_way(device, size);
    if (before == 0)
        return false;
    /* The program's own waits trim them out of our sight. */
    stream_pools_measure(device, false);
    if (in_the_way(device, size) > 0)
        stream_pools_measure(device, true);
    /* The driver lets go of a freed block only once the host has waited for it. */
    if (in_the_way(device, size) > 0) {
        synchronize_contexts(device);
        stream_pools_measure(device, true);
    }
    return in_the_way(device, size) < before;
}
