#include "allocator/memory/idle.h"

#include <utlist.h>

#include "allocator/device/context.h"
#include "allocator/device/pause.h"
#include "allocator/handles/handles.h"
#include "allocator/memory/mapping.h"
#include "allocator/memory/release.h"
#include "allocator/unpooled/retention.h"
#include "base/clock.h"
#include "pool/cache.h"

static size_t release_counted(struct heap *heap, struct release_choice choice)
{
    struct context *context = heap->context;
    if (context_is_closing(context))
        return 0;
    context->device->idle_releases_begun++;
    size_t bytes = release_chosen_relock(heap, choice);
    context->device->idle_releases_ended++;
    return bytes;
}

static size_t release_surplus_of(struct heap *heap, size_t largest)
{
    struct pause pause;
    size_t total = mapping_release_relock(heap, MAPPING_SURPLUS);
    /* First with the gate open, so that a busy program never meets it. */
    if (!cache_surplus_up_to(&heap->pool, largest) || !pause_heap_is_idle_relock(heap))
        return total;
    pause_begin(&pause, PAUSE_LAUNCHES, 0);
    /* One segment at a time, so that a program which wakes up waits for no more than that. */
    for (bool go_on = pause_heap_is_idle_relock(heap); go_on;) {
        size_t bytes = release_counted(heap, (struct release_choice){RELEASE_ONE_SURPLUS, largest});
        total += bytes;
        go_on = bytes > 0 && !pause_holds_up_a_launch();
    }
    pause_end(&pause);
    return total;
}

/* The card holds a segment until its release ends, and another thread's could be overtaken. */
static void await_releases_for_cap(struct device *device)
{
    uint64_t deadline = clock_now() + IDLE_RELEASE_TIMEOUT;
    while (device->idle_releases_ended < device->idle_releases_begun &&
           usage_cap_needs_releases_done(&device->ledger.card) && clock_now() < deadline)
        device_pause_relock(device);
}

void idle_release_before_growth_relock(struct heap *heap)
{
    ASSERT_LOCKED(&heap->context->device->lock);
    if (usage_over_cache_cap(heap->pool.usage))
        release_surplus_of(heap, SIZE_MAX);
    await_releases_for_cap(heap->context->device);
}

bool idle_has_lasted(uint64_t span)
{
    static uint64_t launches;
    static uint64_t last_seen;
    uint64_t passed = pause_launch_count();
    if (passed != launches || !last_seen)
        last_seen = clock_now();
    launches = passed;
    return clock_now() - last_seen >= span;
}

static void release_surplus_at_once_relock(struct device *device)
{
    cache_age(&device->handles, clock_now());
    device_unlock(device);
    size_t bytes = handles_give_back(device, &device->handles, true) + retention_tend(device);
    device_lock(device);
    device->ledger.history.released_idle += bytes;
}

void idle_release_surplus(struct device *device)
{
    struct context *context;
    bool is_launching =
        !idle_has_lasted(size_min(device->ledger.card.policy.idle_release, SECOND)) &&
        pause_launch_count() > 0;
    device_lock(device);
    if (device->is_integrated || device->ledger.pinned.cached + device->ledger.pinned.pending > 0)
        release_measure_host_relock(device);
    LL_FOREACH (device->contexts, context) {
        release_collect_frees_relock(context);
        if (device->ledger.card.cached + device->ledger.card.retention > USAGE_LEAST_CACHE &&
            device->ledger.card.policy.headroom > 0)
            context_measure_card_relock(context);
        FOR_EACH_HEAP (heap, context) {
            cache_age(&heap->pool, clock_now());
            bool can_wait =
                is_launching && heap->pool.usage->cached <= heap->pool.usage->host_share;
            size_t bytes =
                release_surplus_of(heap, can_wait ? heap->backing->quick_free : SIZE_MAX);
            device->ledger.history.released_idle += heap_is_on_card(heap) ? bytes : 0;
        }
    }
    release_surplus_at_once_relock(device);
    /* Only well over the share, since the host's room wavers all the time. */
    const struct usage *pinned = &device->ledger.pinned;
    bool pins_too_much = (pinned->cached + pinned->pending) / 2 > pinned->host_share;
    bool caches_too_much = device->ledger.card.cached / 2 > device->ledger.card.host_share;
    if (pins_too_much)
        async_free_retire_pinned_relock(device);
    device_unlock(device);
    if (pins_too_much)
        idle_release_all(device, pinned, IDLE_RELEASE_TIMEOUT);
    if (caches_too_much)
        idle_release_all(device, &device->ledger.card, IDLE_RELEASE_TIMEOUT);
}

/* True where nothing is left to wait for. */
static bool release_from_drained_relock(struct device *device, const struct usage *usage)
{
    bool all_drained = true;
    struct context *context;
    LL_FOREACH (device->contexts, context) {
        release_collect_frees_relock(context);
        FOR_EACH_HEAP (heap, context) {
            if (heap->pool.usage != usage)
                continue;
            device->ledger.history.released_to_neighbours +=
                mapping_release_relock(heap, MAPPING_ALL_IF_DONE);
            all_drained &= !range_has_free_handle(&heap->pool, false);
            if (!heap->pool.cache)
                continue;
            bool is_drained = pause_heap_is_idle_relock(heap);
            size_t bytes =
                is_drained ? release_counted(heap, (struct release_choice){.which = RELEASE_ALL})
                           : 0;
            device->ledger.history.released_to_neighbours += heap_is_on_card(heap) ? bytes : 0;
            all_drained &= is_drained;
        }
    }
    return all_drained;
}

bool idle_release_all(struct device *device, const struct usage *usage, uint64_t timeout)
{
    struct pause pause;
    bool done = false;
    pause_begin(&pause, PAUSE_LAUNCHES, timeout);
    for (bool goes_on = true; goes_on;) {
        device_lock(device);
        size_t bytes = release_at_once_relock(device, usage);
        device->ledger.history.released_to_neighbours += usage == &device->ledger.card ? bytes : 0;
        /* A free that is under way now has segments to add. */
        bool settled = usage->pending + usage->releasing == 0;
        done = release_from_drained_relock(device, usage) && settled;
        device_unlock(device);
        goes_on = !done && pause_keep_waiting(&pause, !settled);
    }
    pause_end(&pause);
    return done;
}
