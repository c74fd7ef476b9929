#include "allocator/calls/grow.h"

#include "allocator/device/events.h"
#include "allocator/device/process.h"
#include "allocator/reclaim/idle.h"
#include "allocator/reclaim/release.h"
#include "allocator/reuse/async_free.h"
#include "allocator/reuse/deferred.h"
#include "driver/driver.h"

enum {
    /* Other threads may refill the cache as we empty it; a hopeless request must still end. */
    MOST_RECLAIMS = 8
};

/* Another thread can destroy the context whenever the lock is dropped. */
static bool context_lives(const struct allocation *allocation)
{
    return allocation->context_id != 0 && allocation->context->id == allocation->context_id;
}

static bool take(struct allocation *allocation, struct block *(*place)(struct pool *, size_t))
{
    if (allocation->dedicated || !context_lives(allocation))
        return false;
    struct block *block = place(allocation->pool, allocation->size);
    if (block)
        allocation->address = block->address;
    return block != NULL;
}

static bool is_pinned(const struct allocation *allocation)
{
    return context_pool_is_pinned(allocation->context, allocation->pool);
}

static CUresult take_from_driver(const struct allocation *allocation, CUdeviceptr *segment,
                                 size_t size)
{
    if (!is_pinned(allocation))
        return DRIVER(cuMemAlloc_v2, segment, size);
    void *on_host = NULL;
    unsigned flags = (unsigned)(allocation->pool - allocation->context->pinned);
    CUresult result = DRIVER(cuMemHostAlloc, &on_host, size, flags);
    *segment = (CUdeviceptr)on_host;
    return result;
}

/* Asks the limit, then the card, for the segment that the ladder has come to. */
static CUresult ask(struct allocation *allocation)
{
    struct device *device = allocation->context->device;
    struct usage *usage = allocation->pool->usage;
    struct attempt *attempt = allocation->attempt;
    struct growth *growth = &attempt->growth;
    attempt->asks++;
    attempt->limit_refused = !growth_reserve(growth, usage);
    if (attempt->limit_refused)
        return CUDA_ERROR_OUT_OF_MEMORY;

    size_t size = growth->kind == SEGMENT_DEDICATED ? growth->request : growth->size;
    CUdeviceptr segment = 0;
    struct inflight inflight;
    device_unlock_inflight(device, &inflight);
    /* The program's call has been found legal; a capture that began since is not ours to break. */
    CUstreamCaptureMode mode = driver_relax_capture_mode();
    uint64_t began = events_clock();
    CUresult result = take_from_driver(allocation, &segment, size);
    driver_restore_capture_mode(mode);
    device_lock_inflight(device, &inflight);
    if (result == CUDA_SUCCESS && !context_lives(allocation))
        result = CUDA_ERROR_CONTEXT_IS_DESTROYED;
    if (result != CUDA_SUCCESS) {
        growth_cancel(growth, usage);
        return result;
    }

    enum growth_outcome outcome = growth_commit(growth, allocation->pool, segment);
    allocation->unpooled = outcome == GROWTH_NO_HOST_MEMORY;
    if (!allocation->unpooled)
        events_segment_alloc(
            (struct range){allocation->context, allocation->pool, segment, growth->size}, began);
    /* With no record of it, the program would be left with the whole segment. */
    if (allocation->unpooled && size != growth->request)
        release_unrecorded(allocation->context, allocation->pool, segment);
    else if (outcome != GROWTH_KEPT)
        allocation->address = segment;
    return CUDA_SUCCESS;
}

enum event_cause ladder_cause(const struct allocation *allocation)
{
    if (is_pinned(allocation))
        return CAUSE_HOST;
    return allocation->attempt->limit_refused ? CAUSE_LIMIT : CAUSE_CARD;
}

static CUresult ask_again(struct allocation *allocation, enum event_step step)
{
    context_counters(allocation->context, allocation->pool)->retries++;
    events_retry(allocation->context->device, events_kind(allocation->context, allocation->pool),
                 allocation->attempt->growth.size, ladder_cause(allocation), step);
    return ask(allocation);
}

/* Finishes pending frees and releases the cache. True where a freed block served the request. */
static bool reclaim(struct allocation *allocation)
{
    struct device *device = allocation->context->device;
    allocation->attempt->reclaimed = true;
    release_finish_frees(device);
    if (take(allocation, pool_take))
        return true;
    allocation->attempt->released += release_cache(device, allocation->pool->usage);
    return false;
}

static CUresult reclaim_and_ask(struct allocation *allocation)
{
    const struct usage *usage = allocation->pool->usage;
    for (int round = 0; round < MOST_RECLAIMS; round++) {
        if (reclaim(allocation))
            return CUDA_SUCCESS;
        CUresult result = ask_again(allocation, STEP_CACHE);
        if (result != CUDA_ERROR_OUT_OF_MEMORY)
            return result;
        if (!usage_may_shrink(usage))
            break;
    }
    return CUDA_ERROR_OUT_OF_MEMORY;
}

/* Whether frees by other processes alone could make room. */
static bool only_the_card_refused(const struct allocation *allocation)
{
    const struct device *device = allocation->context->device;
    return !is_pinned(allocation) && !allocation->attempt->limit_refused &&
           allocation->size <= size_left(device->capacity, device->usage.live);
}

static CUresult ask_after_neighbours(struct allocation *allocation)
{
    struct device *device = allocation->context->device;
    device_unlock(device);
    bool any = neighbours_ask(neighbours_folder().path, device->card);
    device_lock(device);
    allocation->attempt->asked_neighbours |= any;
    return any ? ask_again(allocation, STEP_NEIGHBOURS) : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult try_everything(struct allocation *allocation)
{
    CUresult result = reclaim_and_ask(allocation);
    if (result == CUDA_ERROR_OUT_OF_MEMORY && only_the_card_refused(allocation))
        result = ask_after_neighbours(allocation);
    /* The budget is there to prevent failures, so it must not cause one. */
    if (result == CUDA_ERROR_OUT_OF_MEMORY && take(allocation, pool_take_anywhere))
        return CUDA_SUCCESS;
    return result;
}

/* The program's own wish to wait counts only while some thread has anything to free. */
static uint64_t timeout_of(const struct allocation *allocation, uint64_t start)
{
    const struct device *device = allocation->context->device;
    const struct usage *usage = allocation->pool->usage;
    bool could_ever_fit =
        !is_pinned(allocation) &&
        allocation->size <= size_min(device->capacity, device->usage.policy.limit);
    bool may_be_freed = usage->live + usage->pending + usage->unpooled + usage->reserved > 0;
    return size_max(could_ever_fit ? process_settings()->oom_wait : 0,
                    may_be_freed ? size_left(allocation->wait_until, start) : 0);
}

static CUresult rescue(struct allocation *allocation)
{
    struct device *device = allocation->context->device;
    uint64_t start = clock_now();
    for (;;) {
        uint64_t timeout = timeout_of(allocation, start);
        CUresult result = try_everything(allocation);
        uint64_t elapsed = clock_now() - start;
        if (result != CUDA_ERROR_OUT_OF_MEMORY || elapsed >= timeout)
            return result;
        device_unlock(device);
        clock_sleep(size_min(LADDER_POLL_INTERVAL, timeout - elapsed));
        device_lock(device);
        allocation->attempt->waited = clock_now() - start;
    }
}

/* One new segment. The steps from here on are those of "The ladder" in docs/design.md. */
static CUresult grow(struct allocation *allocation)
{
    struct device *device = allocation->context->device;
    struct attempt *attempt = allocation->attempt;
    *attempt = (struct attempt){.growth = allocation->dedicated
                                              ? growth_exact(allocation->size)
                                              : growth_plan(allocation->pool, allocation->size)};

    CUresult result = ask(allocation);
    while (result == CUDA_ERROR_OUT_OF_MEMORY &&
           growth_step_down(&attempt->growth, &allocation->pool->usage->policy))
        result = ask_again(allocation, STEP_SMALLER);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        result = rescue(allocation);

    bool rescued = result == CUDA_SUCCESS && (attempt->asks > 1 || attempt->reclaimed);
    if (rescued && !is_pinned(allocation))
        device->last_rescue = *attempt;
    return result;
}

/* A free block, or else one whose earlier free can be settled without a wait. */
static bool hit(struct allocation *allocation)
{
    struct context *context = allocation->context;
    if (is_pinned(allocation))
        return take(allocation, pool_take);
    if (deferred_are_many(context))
        deferred_settle(context, SETTLE_BY_ORDERING);
    if (take(allocation, pool_take) ||
        (deferred_settle(context, SETTLE_BY_ORDERING) && take(allocation, pool_take)))
        return true;
    /* Even where this thread settles nothing, another may while the lock is dropped. */
    async_free_collect(context);
    return take(allocation, pool_take);
}

CUresult ladder_serve(struct allocation *allocation)
{
    struct context *context = allocation->context;
    struct counters *counters = context_counters(context, allocation->pool);
    counters->allocations++;
    if (context->fault != CUDA_SUCCESS)
        return context->fault;
    if (hit(allocation)) {
        counters->hits++;
        return CUDA_SUCCESS;
    }
    allocation->missed = true;
    if (!is_pinned(allocation))
        idle_release_before_growth(context, allocation->size);
    /* Again where a small request took the initial segment, or a segment could not be recorded. */
    CUresult result = CUDA_SUCCESS;
    while (result == CUDA_SUCCESS && !allocation->address)
        result = grow(allocation);
    return result;
}
