#include "device/async_free.h"

#include <stdlib.h>
#include <utlist.h>

#include "device/capture.h"
#include "device/deferred.h"
#include "driver/driver.h"

enum {
    /* Bounds the cost of a miss behind a long queue. The unfinished move to the back. */
    MOST_UNFINISHED_PER_COLLECTION = 8
};

struct async_free {
    struct block *block;
    CUevent event;
    /* The stream's context, which need not be the block's and can die before it. */
    struct context *event_context;
    unsigned long long event_context_id;
    struct async_free *prev;
    struct async_free *next;
};

CUresult async_free_check(CUstream stream)
{
    if (!capture_any_open())
        return CUDA_SUCCESS;
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    DRIVER(cuStreamIsCapturing, stream, &status);
    /* A capturing stream takes only graph allocations. Every other rule shows on a null free. */
    if (status == CU_STREAM_CAPTURE_STATUS_ACTIVE)
        return CUDA_ERROR_INVALID_VALUE;
    if (status == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    return DRIVER(cuMemFreeAsync, 0, stream);
}

static bool record_event(struct async_free *mark, CUstream stream)
{
    struct context *context = context_of_stream(stream);
    bool pushed;
    if (!context || driver_enter_context(context->handle, &pushed) != CUDA_SUCCESS)
        return false;
    CUresult result = DRIVER(cuEventCreate, &mark->event, CU_EVENT_DISABLE_TIMING);
    driver_leave_context(pushed);
    if (result != CUDA_SUCCESS)
        return false;
    result = DRIVER(cuEventRecord, mark->event, stream);
    if (deferred_after_record(mark->event, stream, result) != CUDA_SUCCESS) {
        DRIVER(cuEventDestroy_v2, mark->event);
        return false;
    }
    mark->event_context = context;
    mark->event_context_id = context->id;
    return true;
}

CUresult async_free_mark(CUstream stream, struct async_free **mark)
{
    *mark = calloc(1, sizeof **mark);
    if (*mark && record_event(*mark, stream))
        return CUDA_SUCCESS;
    free(*mark);
    *mark = NULL;

    /* For a bad stream or a faulted context, this also yields the driver's error. */
    CUstreamCaptureMode mode = driver_relax_capture_mode();
    CUresult result = DRIVER(cuStreamSynchronize, stream);
    driver_restore_capture_mode(mode);
    return result;
}

void async_free_add(struct context *owner, struct async_free *mark, struct block *pending)
{
    mark->block = pending;
    DL_APPEND(owner->async_frees, mark);
}

/* Destroys the event once it is done. A context that has faulted or died runs nothing more. */
static bool has_passed(const struct async_free *mark, bool wait)
{
    struct context *context = mark->event_context;
    bool passed = true;
    device_lock(context->device);
    if (context_hold(context)) {
        if (context->id == mark->event_context_id) {
            device_unlock(context->device);
            CUstreamCaptureMode mode = driver_relax_capture_mode();
            passed = (wait ? DRIVER(cuEventSynchronize, mark->event)
                           : DRIVER(cuEventQuery, mark->event)) != CUDA_ERROR_NOT_READY;
            driver_restore_capture_mode(mode);
            if (passed)
                DRIVER(cuEventDestroy_v2, mark->event);
            device_lock(context->device);
        }
        context_drop(context);
    }
    device_unlock(context->device);
    return passed;
}

/* Looks at the first in line, off the list so that no other thread looks at it too. */
static bool settle_first(struct context *owner, bool wait)
{
    unsigned long long owner_id = owner->id;
    struct async_free *mark = owner->async_frees;
    DL_DELETE(owner->async_frees, mark);

    struct errand errand;
    device_start_errand(owner->device, &errand);
    bool passed = has_passed(mark, wait);
    device_finish_errand(owner->device, &errand);

    bool owner_lives = owner->id == owner_id;
    if (owner_lives && !passed) {
        DL_APPEND(owner->async_frees, mark);
        return false;
    }
    if (owner_lives)
        pool_finish_free(&owner->pool, mark->block);
    free(mark);
    return true;
}

bool async_free_collect(struct context *owner)
{
    bool any = false;
    const struct async_free *first_unfinished = NULL;
    int unfinished = 0;
    while (owner->async_frees && owner->async_frees != first_unfinished &&
           unfinished < MOST_UNFINISHED_PER_COLLECTION) {
        const struct async_free *mark = owner->async_frees;
        if (settle_first(owner, false))
            any = true;
        else if (unfinished++ == 0)
            first_unfinished = mark;
    }
    return any;
}

/* Only those listed now: other threads may go on adding for ever. */
static void settle_each(struct context *owner, bool wait)
{
    const struct async_free *mark;
    size_t count;
    DL_COUNT(owner->async_frees, mark, count);
    for (; count > 0 && owner->async_frees; count--)
        settle_first(owner, wait);
}

void async_free_collect_all(struct context *owner)
{
    settle_each(owner, false);
}

void async_free_finish_all(struct device *device)
{
    struct context *owner;
    LL_FOREACH (device->contexts, owner)
        settle_each(owner, true);
}

/* An event in another context is left to that context's end: we may not call the driver here. */
void async_free_forget(struct context *owner)
{
    struct async_free *mark;
    struct async_free *next;
    DL_FOREACH_SAFE (owner->async_frees, mark, next)
        free(mark);
    owner->async_frees = NULL;
}
