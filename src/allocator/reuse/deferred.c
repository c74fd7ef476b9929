#include "allocator/reuse/deferred.h"

#include "allocator/device/capture.h"
#include "allocator/device/events.h"
#include "driver/driver.h"
#include "driver/errors.h"
#include "pool/cache.h"
#include "pool/range.h"

enum {
    MANY_BLOCKS = 32
};

static atomic_bool ever_ordered;
static atomic_bool has_ended;

void deferred_end(void)
{
    has_ended = true;
}

CUresult deferred_after_record(CUevent event, CUstream stream, CUresult result)
{
    if (result == CUDA_SUCCESS && ever_ordered && !capture_may_be_on(stream))
        DRIVER(cuStreamWaitEvent, stream, event, 0);
    return result;
}

CUresult deferred_record_event(CUevent event, CUstream stream)
{
    return deferred_after_record(event, stream, DRIVER(cuEventRecord, event, stream));
}

static bool any_deferred(const struct context *context)
{
    ASSERT_LOCKED(&context->device->lock);
    return deferred_count(context) > 0;
}

static size_t many_mapped_bytes(const struct device *device)
{
    return size_max(device->ledger.card.held / 128, 32 * MIB);
}

/* Mapped blocks merge freely, so one that is placed past a pending block splits what is free. */
bool deferred_must_settle_first(const struct context *context, size_t request)
{
    size_t in_large = context->device->deferred_in_large_segments;
    if (LIKELY(deferred_count(context) == 0))
        return false;
    return deferred_count(context) >= MANY_BLOCKS ||
           (request > DRIVER_PAGE && in_large > 0 && context->heap.pool.range &&
            request >= size_left(many_mapped_bytes(context->device), in_large));
}

/* Another context's copies can reach our memory even without peer access. */
static bool ordering_is_enough(void)
{
    return context_count() == 1;
}

static bool others_may_use(const struct context *context, const struct block *block)
{
    return has_ended || block->exported || block->sync_memops || context->peer_devices;
}

/* Memory can go back from a busy context only inside a free that waits. */
static bool holds_too_much(struct context *context, const struct block *block)
{
    const struct usage *usage = context->heap.pool.usage;
    size_t cached = usage->cached + usage->pending + block->size;
    if (block->kind == SEGMENT_LARGE && (usage_is_one_off(usage, block->segment->size, cached) ||
                                         usage_takes_headroom(usage, cached)))
        return true;
    if (block->kind == SEGMENT_MAPPED && usage_takes_headroom(usage, cached))
        return true;
    if (!ordering_is_enough() && any_deferred(context))
        return usage_over_cache_cap(usage) || usage->pending > usage->policy.max_cached;
    return usage_over_cache_cap(usage) &&
           (cache_surplus(&context->heap.pool) || range_has_free_handle(&context->heap.pool, true));
}

/* It lasts as long as the context, which must be current. */
static CUresult ensure_event(struct deferrals *deferrals)
{
    CUevent made = NULL;
    CUevent none = NULL;
    if (deferrals->event)
        return CUDA_SUCCESS;
    CUresult result = DRIVER(cuEventCreate, &made, CU_EVENT_DISABLE_TIMING);
    if (result == CUDA_SUCCESS && !atomic_compare_exchange_strong(&deferrals->event, &none, made))
        DRIVER(cuEventDestroy_v2, made);
    return result;
}

/*
 * Now, and not when the block is wanted: by then the event would also stand behind later kernels,
 * which may be waiting for the very launch that it holds back.
 */
static bool record(struct context *context)
{
    bool pushed;
    CUresult result = driver_enter_context(context->handle, &pushed);
    if (result == CUDA_SUCCESS && (result = ensure_event(&context->deferrals)) == CUDA_SUCCESS)
        result = DRIVER(cuCtxRecordEvent, context->handle, context->deferrals.event);
    driver_leave_context(pushed);
    return result == CUDA_SUCCESS;
}

static size_t size_if_in_large_segment(const struct block *block)
{
    return block->kind == SEGMENT_LARGE || block->kind == SEGMENT_MAPPED ? block->size : 0;
}

static void add(struct context *context, struct block *block)
{
    struct deferrals *deferrals = &context->deferrals;
    *(any_deferred(context) ? &deferrals->newest->next_pending : &deferrals->oldest) = block;
    deferrals->newest = block;
    deferrals->added++;
    context->device->deferred_in_large_segments += size_if_in_large_segment(block);
}

static void finish_up_to(struct context *context, uint64_t added)
{
    struct deferrals *deferrals = &context->deferrals;
    for (; deferrals->settled < added; deferrals->settled++) {
        struct block *block = deferrals->oldest;
        deferrals->oldest = block->next_pending;
        context->device->deferred_in_large_segments -= size_if_in_large_segment(block);
        pool_finish_free(&context->heap.pool, block);
    }
}

SEPARATE_FAST_PATH bool deferred_free_relock(struct context *context, struct block *block)
{
    if (context->fault != CUDA_SUCCESS || context->closing || others_may_use(context, block) ||
        holds_too_much(context, block) || !capture_forbid(context))
        return false;
    struct inflight inflight;
    context_hold_relock(context);
    pool_begin_free(&context->heap.pool, block);
    device_unlock_inflight(context->device, &inflight);
    bool recorded = record(context);
    device_lock_inflight(context->device, &inflight);
    capture_allow(context);
    context_drop(context);

    if (!recorded) {
        pool_cancel_free(&context->heap.pool, block);
        return false;
    }
    events_free(heap_span_of_block(&context->heap, block));
    add(context, block);
    return true;
}

/* A faulted context runs nothing more. */
static bool event_has_passed(struct context *context, bool wait)
{
    CUevent event = context->deferrals.event;
    device_unlock(context->device);
    CUresult result = driver_check_event(event, wait);
    device_lock(context->device);
    return result == CUDA_SUCCESS || error_is_sticky(result);
}

static bool order_later_work(struct context *context)
{
    if (has_ended || !ordering_is_enough() || !capture_forbid(context))
        return false;
    context->deferrals.orderings++;
    if (!ever_ordered)
        ever_ordered = true;
    device_unlock(context->device);
    CUresult result = DRIVER(cuCtxWaitEvent, context->handle, context->deferrals.event);
    device_lock(context->device);
    capture_allow(context);
    return result == CUDA_SUCCESS;
}

/* Each record stands behind all earlier ones, so the event answers for every block added so far. */
SEPARATE_FAST_PATH bool deferred_settle_relock(struct context *context, enum settlement how)
{
    struct deferrals *deferrals = &context->deferrals;
    if (!any_deferred(context) || !context_hold_relock(context))
        return false;
    uint64_t added = deferrals->added;
    bool safe = !any_deferred(context) ||
                (how == SETTLE_BY_ORDERING && order_later_work(context)) ||
                event_has_passed(context, how == SETTLE_BY_WAITING);
    if (safe)
        finish_up_to(context, added);
    context_drop(context);
    return safe;
}

static void check_reuse_held(struct context *context, bool wait)
{
    struct deferrals *deferrals = &context->deferrals;
    uint64_t orderings = deferrals->orderings;
    if (!deferred_reuse_is_over(context) && event_has_passed(context, wait))
        deferrals->orderings_awaited = size_max(deferrals->orderings_awaited, orderings);
}

static void check_reuse(struct context *context, bool wait)
{
    if (deferred_reuse_is_over(context) || !context_hold_relock(context))
        return;
    check_reuse_held(context, wait);
    context_drop(context);
}

void deferred_await_reuse_relock(struct context *context)
{
    check_reuse(context, true);
}

void deferred_await_reuse_held_relock(struct context *context)
{
    check_reuse_held(context, true);
}

bool deferred_reuse_is_over_relock(struct context *context)
{
    check_reuse(context, false);
    return deferred_reuse_is_over(context);
}

void deferred_forget(struct context *context)
{
    finish_up_to(context, context->deferrals.added);
    context->deferrals = (struct deferrals){0};
}
