#include "allocator/reuse/async_free.h"

#include <stdlib.h>
#include <utlist.h>

#include "allocator/device/capture.h"
#include "allocator/reuse/deferred.h"
#include "driver/driver.h"
#include "driver/errors.h"

enum {
    /* Bounds the cost of a miss behind a long queue. The unfinished move to the back. */
    MOST_UNFINISHED_PER_COLLECTION = 8
};

/* Its context need not be the block's, and can die before it. */
struct queued_event {
    CUevent event;
    struct context *context;
    unsigned long long context_id;
};

/* It stays listed while a thread asks the driver about it, so that no other thread misses it. */
struct async_free {
    struct block *block; /* NULL once it is off the list */
    struct heap *heap;
    unsigned askers; /* threads that use the events now; the last one destroys them */
    unsigned laps;   /* how often it has moved to the back */
    struct async_free *prev;
    struct async_free *next;
    size_t event_count;
    struct queued_event events[];
};

static struct async_free *new_mark(size_t most_events)
{
    return calloc(1, sizeof(struct async_free) + most_events * sizeof(struct queued_event));
}

CUresult async_free_check(CUstream stream)
{
    if (!capture_any_open())
        return CUDA_SUCCESS;
    CUstreamCaptureStatus status = capture_status(stream);
    /* A capturing stream takes only graph allocations. Every other rule shows on a null free. */
    if (status == CU_STREAM_CAPTURE_STATUS_ACTIVE)
        return CUDA_ERROR_INVALID_VALUE;
    if (status == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    return DRIVER(cuMemFreeAsync, 0, stream);
}

/* Behind the stream's work, or without a stream behind all of the context's. */
static CUresult add_event(struct async_free *mark, struct context *context, const CUstream *stream)
{
    bool pushed;
    CUevent event = NULL;
    CUresult result = driver_enter_context(context->handle, &pushed);
    if (result == CUDA_SUCCESS)
        result = DRIVER(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
    driver_leave_context(pushed);
    if (result != CUDA_SUCCESS)
        return result;
    result = stream ? deferred_record_event(event, *stream)
                    : DRIVER(cuCtxRecordEvent, context->handle, event);
    if (result == CUDA_SUCCESS)
        mark->events[mark->event_count++] = (struct queued_event){event, context, context->id};
    else
        DRIVER(cuEventDestroy_v2, event);
    return result;
}

CUresult async_free_mark(struct context *of_stream, CUstream stream, struct async_free **mark)
{
    *mark = of_stream ? new_mark(1) : NULL;
    if (*mark && add_event(*mark, of_stream, &stream) == CUDA_SUCCESS)
        return CUDA_SUCCESS;
    free(*mark);
    *mark = NULL;

    /* For a bad stream or a faulted context, this also yields the driver's error. */
    return IN_RELAXED_MODE(DRIVER(cuStreamSynchronize, stream));
}

/* A context that has died or faulted runs nothing more, and so needs no event. */
static bool mark_context_relock(struct async_free *mark, size_t most_events,
                                struct context *context)
{
    if (context->id == 0)
        return true;
    if (mark->event_count == most_events || context_is_closing(context) || !capture_forbid(context))
        return false;
    context_hold_relock(context);
    device_unlock(context->device);
    CUresult result = IN_RELAXED_MODE(add_event(mark, context, NULL));
    device_lock(context->device);
    context_drop(context);
    capture_allow(context);
    return result == CUDA_SUCCESS || error_is_sticky(result);
}

struct async_free *async_free_mark_contexts(const struct context *except, bool *is_whole)
{
    size_t most_events = context_count();
    struct async_free *mark = new_mark(most_events);
    *is_whole = mark;
    FOR_EACH_DEVICE (device) {
        device_lock(device);
        for (struct context *other = device->contexts; other && *is_whole; other = other->next)
            *is_whole = other == except || mark_context_relock(mark, most_events, other);
        device_unlock(device);
    }
    return mark;
}

void async_free_add(struct heap *heap, struct async_free *mark, struct block *pending)
{
    struct context *owner = heap->context;
    ASSERT_LOCKED(&owner->device->lock);
    mark->block = pending;
    mark->heap = heap;
    DL_APPEND(owner->async_frees, mark);
}

enum event_use {
    EVENT_QUERY,
    EVENT_AWAIT,
    EVENT_DESTROY
};

/* False where it has not passed. A context that has faulted or died runs nothing more. */
static bool use_event(struct queued_event queued, enum event_use use)
{
    struct context *context = queued.context;
    device_lock(context->device);
    /* A query does not wait for a teardown, which may be waiting for the context's work. */
    bool has_passed = use != EVENT_QUERY || !context_is_closing(context);
    if (has_passed && context_hold_relock(context)) {
        if (context->id == queued.context_id) {
            device_unlock(context->device);
            CUresult result = use == EVENT_DESTROY
                                  ? DRIVER(cuEventDestroy_v2, queued.event)
                                  : driver_check_event(queued.event, use == EVENT_AWAIT);
            has_passed = result != CUDA_ERROR_NOT_READY;
            device_lock(context->device);
        }
        context_drop(context);
    }
    device_unlock(context->device);
    return has_passed;
}

/* Drops the owner's lock meanwhile, since an event may be another device's. */
static bool use_events(struct context *owner, const struct async_free *mark, enum event_use use)
{
    bool have_passed = true;
    device_unlock(owner->device);
    for (size_t i = 0; i < mark->event_count && have_passed; i++)
        have_passed = use_event(mark->events[i], use);
    device_lock(owner->device);
    return have_passed;
}

static void take_off_list(struct context *owner, struct async_free *mark)
{
    DL_DELETE(owner->async_frees, mark);
    mark->block = NULL;
}

static void move_to_back(struct context *owner, struct async_free *mark)
{
    DL_DELETE(owner->async_frees, mark);
    DL_APPEND(owner->async_frees, mark);
    mark->laps++;
}

enum if_unfinished {
    KEEP_ALL,
    AWAIT_STREAMS, /* but not the contexts behind a pinned block, for which the driver never waits
                    */
    RETIRE_PINNED
};

/* The first in line leaves the front, by any thread's answer. True where it is done. */
static bool settle_first(struct context *owner, enum if_unfinished what)
{
    struct async_free *mark = owner->async_frees;
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): only one that is off the list is ever freed
    bool is_pinned = mark->heap->backing->kind == KIND_PINNED;
    unsigned laps = mark->laps;
    mark->askers++;
    bool passed =
        use_events(owner, mark, what == AWAIT_STREAMS && !is_pinned ? EVENT_AWAIT : EVENT_QUERY);
    mark->askers--;

    if (mark->block && !passed && is_pinned && what == RETIRE_PINNED) {
        pool_retire(mark->block);
        passed = true;
    }
    if (mark->block && !passed) {
        if (mark->laps == laps)
            move_to_back(owner, mark);
        return false;
    }
    if (mark->block) {
        pool_finish_free(&mark->heap->pool, mark->block);
        take_off_list(owner, mark);
    }
    if (mark->askers == 0) {
        use_events(owner, mark, EVENT_DESTROY);
        free(mark);
    }
    return true;
}

void async_free_collect_relock(struct context *owner)
{
    ASSERT_LOCKED(&owner->device->lock);
    const struct async_free *first_unfinished = NULL;
    int unfinished = 0;
    while (owner->async_frees && owner->async_frees != first_unfinished &&
           unfinished < MOST_UNFINISHED_PER_COLLECTION) {
        const struct async_free *mark = owner->async_frees;
        if (!settle_first(owner, KEEP_ALL) && unfinished++ == 0)
            first_unfinished = mark;
    }
}

/* Only those listed now: other threads may go on adding for ever. */
static void settle_each(struct context *owner, enum if_unfinished what)
{
    const struct async_free *mark;
    size_t count;
    ASSERT_LOCKED(&owner->device->lock);
    DL_COUNT(owner->async_frees, mark, count);
    for (; count > 0 && owner->async_frees; count--)
        settle_first(owner, what);
}

void async_free_collect_all_relock(struct context *owner)
{
    settle_each(owner, KEEP_ALL);
}

void async_free_finish_all_relock(struct device *device)
{
    struct context *owner;
    LL_FOREACH (device->contexts, owner)
        settle_each(owner, AWAIT_STREAMS);
}

void async_free_retire_pinned_relock(struct device *device)
{
    struct context *owner;
    LL_FOREACH (device->contexts, owner)
        settle_each(owner, RETIRE_PINNED);
}

/* An event in another context is left to that context's end: we may not call the driver here. */
void async_free_forget(struct context *owner)
{
    struct async_free *mark;
    struct async_free *next;
    ASSERT_LOCKED(&owner->device->lock);
    DL_FOREACH_SAFE (owner->async_frees, mark, next) {
        take_off_list(owner, mark);
        if (mark->askers == 0)
            free(mark);
    }
}
