#include "allocator/reclaim/idle.h"

#include <utlist.h>

#include "allocator/device/capture.h"
#include "allocator/device/launch_gate.h"
#include "allocator/reclaim/release.h"
#include "allocator/reuse/peers.h"
#include "allocator/reuse/wait.h"
#include "base/clock.h"
#include "driver/driver.h"
#include "pool/cache.h"

static atomic_bool lacks_context_events;

/* An event behind all the context's work. Unlike a synchronise, it never blocks. */
static CUresult query_all_work(CUcontext handle)
{
    bool pushed;
    CUevent event = NULL;
    CUresult result = driver_enter_context(handle, &pushed);
    CUstreamCaptureMode mode = driver_relax_capture_mode();
    if (result == CUDA_SUCCESS &&
        (result = DRIVER(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING)) == CUDA_SUCCESS) {
        result = DRIVER(cuCtxRecordEvent, handle, event);
        if (result == CUDA_SUCCESS)
            result = DRIVER(cuEventQuery, event);
        DRIVER(cuEventDestroy_v2, event);
    }
    driver_restore_capture_mode(mode);
    driver_leave_context(pushed);
    return result;
}

/* Never waits for a teardown, which may itself be waiting for a launch at the gate. */
static bool is_idle(struct context *context)
{
    if (context_is_closing(context))
        return false;
    if (!context_hold(context))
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

static bool free_would_not_wait(struct context *context, struct pool *pool)
{
    if (!launch_gate_is_clear() || !is_idle(context))
        return false;
    device_unlock(context->device);
    bool idle = peers_all(context, pool, is_idle);
    device_lock(context->device);
    return idle;
}

static size_t release_counted(struct context *context, struct pool *pool,
                              struct segment *(*evict)(struct pool *pool))
{
    if (context_is_closing(context))
        return 0;
    context->device->idle_releases_begun++;
    size_t bytes = release_chosen(context, pool, evict);
    context->device->idle_releases_ended++;
    return bytes;
}

static struct segment *evict_one_surplus(struct pool *pool)
{
    struct segment *segment = cache_surplus(pool);
    if (segment)
        pool_evict(pool, segment);
    return segment;
}

static size_t release_surplus_of(struct context *context, struct pool *pool)
{
    size_t total = 0;
    /* First with the gate open, so that a busy program never meets it. */
    if (!cache_surplus(pool) || !free_would_not_wait(context, pool))
        return 0;
    launch_gate_shut();
    /* One segment at a time, so that a program which wakes up waits for no more than that. */
    for (bool go_on = free_would_not_wait(context, pool); go_on;) {
        size_t bytes = release_counted(context, pool, evict_one_surplus);
        total += bytes;
        go_on = bytes > 0 && !launch_gate_has_queue();
    }
    launch_gate_open();
    return total;
}

/* The card holds a segment until its release ends, and another thread's could be overtaken. */
static void await_releases_that_make_room(struct device *device)
{
    uint64_t deadline = clock_now() + IDLE_RELEASE_TIMEOUT;
    while (device->idle_releases_ended < device->idle_releases_begun &&
           usage_cap_needs_releases_done(&device->usage) && clock_now() < deadline)
        device_pause(device);
}

void idle_release_before_growth(struct context *context, size_t request)
{
    struct usage *usage = context->pool.usage;
    if (request > context->device->capacity)
        return;
    usage->expected += request;
    if (usage_over_cache_cap(usage))
        release_surplus_of(context, &context->pool);
    await_releases_that_make_room(context->device);
    usage->expected -= request;
}

void idle_release_surplus(struct device *device)
{
    struct context *context;
    LL_FOREACH (device->contexts, context) {
        release_collect_frees(context);
        FOR_EACH_POOL (pool, context) {
            cache_age(pool, clock_now());
            size_t bytes = release_surplus_of(context, pool);
            device->released_idle += context_pool_is_pinned(context, pool) ? 0 : bytes;
        }
    }
}

/* A free would stall all launches until the work ends, and that work may need one of them. */
static void drain_by_waiting(struct context *context, uint64_t deadline)
{
    launch_gate_set_lapse(deadline);
    wait_without_stalling_launches(context);
    device_unlock(context->device);
    peers_all(context, &context->pool, wait_without_stalling_launches);
    device_lock(context->device);
    launch_gate_set_lapse(0);
}

static bool drain(struct context *context, uint64_t deadline)
{
    if (free_would_not_wait(context, &context->pool))
        return true;
    if (!lacks_context_events)
        return false;
    drain_by_waiting(context, deadline);
    return free_would_not_wait(context, &context->pool);
}

/* True where nothing is left to wait for. */
static bool release_from_drained_contexts(struct device *device, uint64_t deadline)
{
    bool all_drained = true;
    struct context *context;
    LL_FOREACH (device->contexts, context) {
        release_collect_frees(context);
        if (!context->pool.cache)
            continue;
        if (drain(context, deadline))
            device->released_to_neighbours +=
                release_counted(context, &context->pool, pool_evict_all);
        else
            all_drained = false;
    }
    return all_drained;
}

bool idle_release_all(struct device *device, uint64_t timeout)
{
    uint64_t deadline = clock_now() + timeout;
    bool done = false;
    launch_gate_shut();
    for (;;) {
        /* A free that is under way now has segments to add. */
        bool settled = device->usage.pending + device->usage.releasing == 0;
        done = release_from_drained_contexts(device, deadline) && settled;
        if (done || clock_now() >= deadline)
            break;
        device_pause(device);
    }
    launch_gate_open();
    return done;
}
