#include "allocator/reclaim/idle.h"

#include <utlist.h>

#include "allocator/device/capture.h"
#include "allocator/device/launch_gate.h"
#include "allocator/mapping/mapping.h"
#include "allocator/reclaim/headroom.h"
#include "allocator/reclaim/release.h"
#include "allocator/reuse/peers.h"
#include "base/clock.h"
#include "driver/driver.h"
#include "pool/cache.h"

static atomic_bool lacks_context_events;

/* By an event behind all the context's work. Unlike a synchronise, it never blocks. */
static CUresult query_all_work(CUcontext handle)
{
    bool pushed;
    CUresult result = driver_enter_context(handle, &pushed);
    if (result == CUDA_SUCCESS)
        result = IN_RELAXED_MODE(driver_check_all_work(handle, 0, false));
    driver_leave_context(pushed);
    return result;
}

/* Never waits for a teardown, which may itself be waiting for a launch at the gate. */
static bool is_idle(struct context *context)
{
    if (context_is_closing(context))
        return false;
    if (!context_hold_relock(context))
        return true;
    CUresult result = CUDA_ERROR_NOT_READY;
    if (capture_forbid(context)) {
        device_unlock(context->device);
        result = query_all_work(context->handle);
        device_lock(context->device);
        capture_allow(context);
    }
    context_drop(context);

    /* Before CUDA 12.5 there is no such event: we know only that nothing followed the last free. */
    if (result == CUDA_ERROR_NOT_SUPPORTED) {
        lacks_context_events = true;
        return context->drained_at == launch_gate_passed();
    }
    return result == CUDA_SUCCESS;
}

static bool free_would_not_wait(const struct heap *heap)
{
    struct context *context = heap->context;
    if (!launch_gate_is_clear() || !is_idle(context))
        return false;
    device_unlock(context->device);
    bool idle = peers_all(context, peers_devices(heap), is_idle);
    device_lock(context->device);
    return idle;
}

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
    size_t total = mapping_release_relock(heap, MAPPING_SURPLUS);
    /* First with the gate open, so that a busy program never meets it. */
    if (!cache_surplus_up_to(&heap->pool, largest) || !free_would_not_wait(heap))
        return total;
    launch_gate_shut();
    /* One segment at a time, so that a program which wakes up waits for no more than that. */
    for (bool go_on = free_would_not_wait(heap); go_on;) {
        size_t bytes = release_counted(heap, (struct release_choice){RELEASE_ONE_SURPLUS, largest});
        total += bytes;
        go_on = bytes > 0 && !launch_gate_has_queue();
    }
    launch_gate_open();
    return total;
}

/* The card holds a segment until its release ends, and another thread's could be overtaken. */
static void await_releases_for_cap(struct device *device)
{
    uint64_t deadline = clock_now() + IDLE_RELEASE_TIMEOUT;
    while (device->idle_releases_ended < device->idle_releases_begun &&
           usage_cap_needs_releases_done(&device->usage) && clock_now() < deadline)
        device_pause_relock(device);
}

void idle_release_before_growth_relock(struct heap *heap)
{
    ASSERT_LOCKED(&heap->context->device->lock);
    if (usage_over_cache_cap(heap->pool.usage))
        release_surplus_of(heap, SIZE_MAX);
    await_releases_for_cap(heap->context->device);
}

enum idle_state idle_state_of_all(void)
{
    if (launch_gate_is_clear() && peers_all(NULL, PEERS_ON_ANY_DEVICE, is_idle))
        return IDLE_NOW;
    return lacks_context_events || capture_any_open() ? IDLE_NOT_KNOWN : IDLE_NOT_YET;
}

void idle_await_or_launch(uint64_t patience)
{
    uint64_t deadline = clock_now() + patience;
    uint64_t launches = launch_gate_passed();
    while (launch_gate_passed() == launches && clock_now() < deadline &&
           idle_state_of_all() == IDLE_NOT_YET)
        clock_sleep(100 * MICROSECOND);
}

bool idle_has_lasted(uint64_t span)
{
    static uint64_t launches;
    static uint64_t last_seen;
    uint64_t passed = launch_gate_passed();
    if (passed != launches || !last_seen)
        last_seen = clock_now();
    launches = passed;
    return clock_now() - last_seen >= span;
}

void idle_release_surplus_relock(struct device *device)
{
    struct context *context;
    bool is_launching = !idle_has_lasted(size_min(device->usage.policy.idle_release, SECOND)) &&
                        launch_gate_passed() > 0;
    ASSERT_LOCKED(&device->lock);
    if (device->is_integrated || device->pinned.cached + device->pinned.pending > 0)
        headroom_measure_host_relock(device);
    LL_FOREACH (device->contexts, context) {
        release_collect_frees_relock(context);
        if (device->usage.cached > USAGE_LEAST_CACHE && device->usage.policy.headroom > 0)
            headroom_measure_relock(context);
        FOR_EACH_HEAP (heap, context) {
            cache_age(&heap->pool, clock_now());
            bool can_wait =
                is_launching && heap->pool.usage->cached <= heap->pool.usage->host_share;
            size_t bytes =
                release_surplus_of(heap, can_wait ? heap->backing->quick_free : SIZE_MAX);
            device->released_idle += heap_is_on_card(heap) ? bytes : 0;
        }
    }
    /* Only well over the share, since the host's room wavers all the time. */
    if ((device->pinned.cached + device->pinned.pending) / 2 > device->pinned.host_share) {
        async_free_retire_pinned_relock(device);
        idle_release_for_host_relock(device, &device->pinned);
    }
    if (device->usage.cached / 2 > device->usage.host_share)
        idle_release_for_host_relock(device, &device->usage);
}

/* True where nothing is left to wait for. */
static bool release_from_drained_contexts(struct device *device, const struct usage *usage)
{
    bool all_drained = true;
    struct context *context;
    LL_FOREACH (device->contexts, context) {
        release_collect_frees_relock(context);
        FOR_EACH_HEAP (heap, context) {
            if (heap->pool.usage != usage)
                continue;
            device->released_to_neighbours += mapping_release_relock(heap, MAPPING_ALL_IF_DONE);
            all_drained &= !range_has_free_handle(&heap->pool, false);
            if (!heap->pool.cache)
                continue;
            bool is_drained = free_would_not_wait(heap);
            size_t bytes =
                is_drained ? release_counted(heap, (struct release_choice){.which = RELEASE_ALL})
                           : 0;
            device->released_to_neighbours += heap_is_on_card(heap) ? bytes : 0;
            all_drained &= is_drained;
        }
    }
    return all_drained;
}

bool idle_release_all_relock(struct device *device, const struct usage *usage, uint64_t timeout)
{
    uint64_t deadline = clock_now() + timeout;
    bool done = false;
    ASSERT_LOCKED(&device->lock);
    launch_gate_shut();
    for (;;) {
        /* A free that is under way now has segments to add. */
        bool settled = usage->pending + usage->releasing == 0;
        done = release_from_drained_contexts(device, usage) && settled;
        /* Without those events we would never see the work drain, so we decline at once. */
        if (done || (settled && lacks_context_events) || clock_now() >= deadline)
            break;
        device_pause_relock(device);
    }
    launch_gate_open();
    return done;
}

void idle_release_for_host_relock(struct device *device, const struct usage *usage)
{
    if (usage->cached > 0 && clock_now() >= device->next_drain_for_host &&
        !idle_release_all_relock(device, usage, SECOND))
        device->next_drain_for_host = clock_now() + IDLE_PAUSE_AFTER_BUSY_DEVICE;
}
