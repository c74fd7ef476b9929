#include "allocator/memory/release.h"

#include <utlist.h>

#include "allocator/device/capture.h"
#include "allocator/device/events.h"
#include "allocator/memory/mapping.h"
#include "allocator/unpooled/stream_pools.h"
#include "base/host_room.h"
#include "driver/driver.h"

#define PAUSE_BETWEEN_MEASUREMENTS (100 * MILLISECOND)

/* The program can take gigabytes a second with malloc, unseen, so the cache keeps well clear. */
enum {
    PARTS_OF_THE_ROOM = 8
};

void release_measure_card_relock(struct context *context)
{
    struct device *device = context->device;
    size_t used = context_used_on_card_relock(context);
    if (used > 0)
        usage_note_free_on_card(&device->usage, size_left(device->capacity, used));
}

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
    note_room(&device->pinned, room);
    if (device->is_integrated)
        note_room(&device->usage, room);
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

static size_t free_each(const struct heap *heap, const struct segment *segments,
                        void (*release)(struct heap_span segment))
{
    size_t bytes = 0;
    const struct segment *segment;
    LL_FOREACH (segments, segment) {
        release(heap_span_of_segment(heap, segment));
        bytes += segment->size;
    }
    return bytes;
}

/* In relaxed mode only a faulted or departing context refuses, and its memory goes with it. */
static size_t give_back(const struct heap *heap, const struct segment *segments,
                        void (*release)(struct heap_span segment))
{
    const struct context *context = heap->context;
    bool pushed;
    struct inflight inflight;
    device_unlock_inflight(context->device, &inflight);
    driver_enter_context(context->handle, &pushed);
    size_t bytes = IN_RELAXED_MODE(free_each(heap, segments, release));
    driver_leave_context(pushed);
    device_lock_inflight(context->device, &inflight);
    return bytes;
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
    size_t bytes = 0;
    struct segment *segments = evict(&heap->pool, choice);
    if (segments) {
        bytes = give_back(heap, segments, free_and_log);
        pool_released(heap->pool.usage, segments);
    }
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

size_t release_cache_relock(struct device *device, const struct usage *usage)
{
    size_t bytes = 0;
    struct context *context;
    ASSERT_LOCKED(&device->lock);
    if (usage == &device->pinned)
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

static bool is_in_the_way(const struct usage *usage, size_t size)
{
    return usage_retained(usage) > 0 && !usage_within_limit(usage, size_max(size, 1));
}

static void measure_pools(struct device *device, bool trim)
{
    device_unlock(device);
    stream_pools_measure(device, trim);
    device_lock(device);
}

static void synchronize(struct context *context)
{
    bool pushed;
    if (!context_hold_relock(context))
        return;
    if (capture_forbid(context)) {
        device_unlock(context->device);
        if (driver_enter_context(context->handle, &pushed) == CUDA_SUCCESS)
            DRIVER(cuCtxSynchronize);
        driver_leave_context(pushed);
        device_lock(context->device);
        capture_allow(context);
    }
    context_drop(context);
}

static void trim_drivers_pools(struct device *device, size_t size)
{
    const struct usage *usage = &device->usage;
    /* The program's own waits trim them out of our sight. */
    if (is_in_the_way(usage, size))
        measure_pools(device, false);
    if (is_in_the_way(usage, size))
        measure_pools(device, true);
    if (!is_in_the_way(usage, size))
        return;
    /* The driver lets go of a freed block only once the host has waited for it. */
    for (struct context *context = device->contexts; context; context = context->next)
        synchronize(context);
    measure_pools(device, true);
}

bool release_drivers_pools_relock(struct device *device, size_t size)
{
    size_t before = usage_retained(&device->usage);
    trim_drivers_pools(device, size);
    return usage_retained(&device->usage) < before;
}
