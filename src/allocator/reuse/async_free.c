#include "allocator/reuse/async_free.h"

#include <stdlib.h>
#include <utlist.h>

#include "allocator/device/capture.h"
#include "allocator/reuse/deferred.h"
#include "driver/driver.h"

enum {
    /* Bounds the cost of a miss behind a long queue. The unfinished move to the back. */
    MOST_UNFINISHED_PER_COLLECTION = 8
};

/* It stays listed while a thread asks the driver about it, so that no other thread misses it. */
struct async_free {
    struct block *block; /* NULL once it is off the list */
    struct pool *pool;
    CUevent event;
    /* The stream's context, which need not be the block's and can die before it. */
    struct context *event_context;
    unsigned long long event_context_id;
    unsigned askers; /* threads that use the event now; the last one destroys it */
    unsigned laps;   /* how often it has moved to the back */
    struct async_free *prev;
    struct async_free *next;
};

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

static bool record_event(struct async_free *mark, struct context *context, CUstream stream)
{
    bool pushed;
    if (!context || driver_enter_context(context->handle, &pushed) != CUDA_SUCCESS)
        return false;
    CUresult result = DRIVER(cuEventCreate, &mark->event, CU_EVENT_DISABLE_TIMING);
    driver_leave_context(pushed);
    if (result != CUDA_SUCCESS)
        return false;
    if (deferred_record_event(mark->event, stream) != CUDA_SUCCESS) {
        DRIVER(cuEventDestroy_v2, mark->event);
        return false;
    }
    mark->event_context = context;
    mark->event_context_id = context->id;
    return true;
}

CUresult async_free_mark(struct context *of_stream, CUstream stream, struct async_free **mark)
{
    *mark = calloc(1, sizeof **mark);
    if (*mark && record_event(*mark, of_stream, stream))
        return CUDA_SUCCESS;
    free(*mark);
    *mark = NULL;

    /* For a bad stream or a faulted context, this also yields the driver's error. */
    return IN_RELAXED_MODE(DRIVER(cuStreamSynchronize, stream));
}

void async_free_add(struct heap *heap, struct async_free *mark, struct block *pending)
{
    struct context *owner = heap->context;
    ASSERT_LOCKED(&owner->device->lock);
    mark->block = pending;
    mark->pool = &heap->pool;
    DL_APPEND(owner->async_frees, mark);
}

enum event_use {
    EVENT_QUERY,
    EVENT_AWAIT,
    EVENT_DESTROY
};

/* Drops the owner's lock meanwhile, since the event may be another device's. */
static CUresult use_event(struct context *owner, const struct async_free *mark, enum event_use use)
{
    struct context *context = mark->event_context;
    CUresult result = CUDA_ERROR_CONTEXT_IS_DESTROYED;
    device_unlock(owner->device);
    device_lock(context->device);
    if (context_hold_relock(context)) {
        if (context->id == mark->event_context_id) {
            device_unlock(context->device);
            result = use == EVENT_DESTROY ? DRIVER(cuEventDestroy_v2, mark->event)
                                          : driver_check_event(mark->event, use == EVENT_AWAIT);
            device_lock(context->device);
        }
        context_drop(context);
    }
    device_unlock(context->device);
    device_lock(owner->device);
    return result;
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

/* The first in line leaves the front, by any thread's answer. True where it is done. */
static bool settle_first(struct context *owner, enum event_use use)
{
    struct async_free *mark = owner->async_frees;
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): only one that is off the list is ever freed
    unsigned laps = mark->laps;
    mark->askers++;
    /* A context that has faulted or died runs nothing more. */
    bool passed = use_event(owner, mark, use) != CUDA_ERROR_NOT_READY;
    mark->askers--;

    if (mark->block && !passed) {
        if (mark->laps == laps)
            move_to_back(owner, mark);
        return false;
    }
    if (mark->block) {
        pool_finish_free(mark->pool, mark->block);
        take_off_list(owner, mark);
    }
    if (mark->askers == 0) {
        use_event(owner, mark, EVENT_DESTROY);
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
        if (!settle_first(owner, EVENT_QUERY) && unfinished++ == 0)
            first_unfinished = mark;
    }
}

/* Only those listed now: other threads may go on adding for ever. */
static void settle_each(struct context *owner, enum event_use use)
{
    const struct async_free *mark;
    size_t count;
    ASSERT_LOCKED(&owner->device->lock);
    DL_COUNT(owner->async_frees, mark, count);
    for (; count > 0 && owner->async_frees; count--)
        settle_first(owner, use);
}

void async_free_collect_all_relock(struct context *owner)
{
    settle_each(owner, EVENT_QUERY);
}

void async_free_finish_all_relock(struct device *device)
{
    struct context *owner;
    LL_FOREACH (device->contexts, owner)
        settle_each(owner, EVENT_AWAIT);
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
