/* Work in flight: kernels, events and stream-ordered frees. It advances at each driver call. */
#include <string.h>

#include "base/clock.h"
#include "state.h"

struct CUevent_st {
    CUcontext context;
    unsigned long long context_id;
    uint64_t serial; /* of the work that it stands behind; 0 before a record */
    bool behind_whole_context;
    bool captured;
    bool lazy; /* its record puts nothing on the stream */
    bool sleeps;
    uint64_t passed_at;
    CUevent prev;
    CUevent next;
};

struct work {
    uint64_t serial;
    uint64_t ordered_behind;
    CUstream stream;
    bool hidden_from_stream;
    struct fill_arguments fill;
    uint64_t deadline;
    CUdeviceptr to_free;
    CUdeviceptr copy_from; /* to the fill's target, in place of its value */
    void *buffer;          /* the driver's own copy of a pageable source */
    size_t size;
    CUhostFn function;
    void *argument;
    uint64_t awaited; /* the serial of another stream's event */
    struct work *prev;
    struct work *next;
};

static struct work *queue;
static uint64_t serials_given;
static CUevent events;

static struct work *enqueue(CUstream stream)
{
    struct work *work = calloc(1, sizeof *work);
    work->serial = ++serials_given;
    work->stream = stream;
    work->ordered_behind = context_owner(stream->context)->ordered_behind;
    DL_APPEND(queue, work);
    return work;
}

static CUcontext owner_of(const struct work *work)
{
    return context_owner(work->stream->context);
}

static bool is_legacy(CUstream stream)
{
    return stream == &stream->context->legacy_stream;
}

/* Whether each stream's work waits for the other's earlier work. */
static bool are_in_step(CUstream one, CUstream other)
{
    return one == other || (one->context && one->context == other->context && !one->non_blocking &&
                            !other->non_blocking && (is_legacy(one) || is_legacy(other)));
}

static bool is_ready(const struct work *work)
{
    for (const struct work *earlier = queue; earlier != work; earlier = earlier->next)
        if (are_in_step(earlier->stream, work->stream) || earlier->serial == work->awaited ||
            (earlier->serial <= work->ordered_behind && owner_of(earlier) == owner_of(work)))
            return false;
    const volatile int *gate = work->fill.gate;
    return clock_now() >= work->deadline || (gate && __atomic_load_n(gate, __ATOMIC_ACQUIRE));
}

static void run(const struct work *work)
{
    const struct fill_arguments *fill = &work->fill;
    if (work->function)
        work->function(work->argument);
    if (work->to_free)
        memory_release(work->to_free);
    CUevent event;
    DL_FOREACH (events, event)
        if (event->serial == work->serial)
            event->passed_at = clock_now();
    if (work->size > 0 && !memory_is_allocated(fill->target, work->size)) {
        context_owner(work->stream->context)->fault = CUDA_ERROR_ILLEGAL_ADDRESS;
        return;
    }
    if (work->copy_from)
        memmove((void *)fill->target, (void *)work->copy_from, work->size);
    for (unsigned i = 0; i < fill->words; i++)
        ((unsigned *)fill->target)[i] = fill->value;
}

static void dequeue(struct work *work)
{
    DL_DELETE(queue, work);
    free(work->buffer);
    free(work);
}

void work_advance(void)
{
    struct work *work;
    struct work *next;
    DL_FOREACH_SAFE (queue, work, next) {
        if (is_ready(work)) {
            run(work);
            dequeue(work);
        }
    }
}

static bool is_of_context(const struct work *work, const void *context)
{
    return work->stream->context == context || work->stream->context->parent == context;
}

static bool is_of_stream(const struct work *work, const void *stream)
{
    bool counts = is_legacy((CUstream)stream) ? are_in_step(work->stream, (CUstream)stream)
                                              : work->stream == stream;
    return counts && !work->hidden_from_stream;
}

static bool is_of_event(const struct work *work, const void *subject)
{
    const struct CUevent_st *event = subject;
    if (event->behind_whole_context)
        return work->serial <= event->serial && is_of_context(work, event->context);
    return work->serial == event->serial;
}

typedef bool work_filter(const struct work *work, const void *subject);

static bool any_queued(work_filter *matches, const void *subject, uint64_t last_serial)
{
    const struct work *work;
    DL_FOREACH (queue, work)
        if (work->serial <= last_serial && matches(work, subject))
            return true;
    return false;
}

static void wait_for(work_filter *matches, const void *subject)
{
    uint64_t last_serial = serials_given;
    while (any_queued(matches, subject, last_serial))
        sim_pause();
}

void work_wait_for_context(CUcontext context)
{
    wait_for(is_of_context, context);
}

bool work_is_queued(CUcontext context)
{
    return any_queued(is_of_context, context, UINT64_MAX);
}

static bool is_in_step_with(const struct work *work, const void *stream)
{
    return are_in_step(work->stream, (CUstream)stream);
}

void work_wait_for_turn(CUstream stream)
{
    CUcontext owner = context_owner(stream->context);
    for (uint64_t behind = owner->ordered_behind; any_queued(is_of_context, owner, behind);)
        sim_pause();
    wait_for(is_in_step_with, stream);
}

void work_stall_behind_frees(CUcontext context)
{
    while (context_owner(context)->waiting_frees > 0)
        sim_pause();
}

void work_drop_all(CUcontext context)
{
    struct work *work;
    struct work *next;
    DL_FOREACH_SAFE (queue, work, next)
        if (is_of_context(work, context))
            dequeue(work);
}

void work_queue_free(CUstream stream, CUdeviceptr address)
{
    enqueue(stream)->to_free = address;
}

void work_queue_copy(CUstream stream, CUdeviceptr to, CUdeviceptr from, size_t size,
                     bool is_buffered)
{
    struct work *work = enqueue(stream);
    work->fill.target = to;
    work->buffer = is_buffered ? memcpy(malloc(size), (void *)from, size) : NULL;
    work->copy_from = is_buffered ? (CUdeviceptr)work->buffer : from;
    work->size = size;
    work->deadline = clock_now() + (uint64_t)sim_option("SIM_COPY_MICROSECONDS", 0) * MICROSECOND;
}

bool work_touches(CUdeviceptr address, size_t size)
{
    const struct work *work;
    DL_FOREACH (queue, work)
        if (work->serial > owner_of(work)->ordered_behind && work->fill.target < address + size &&
            address < work->fill.target + work->size)
            return true;
    return false;
}

bool work_will_touch(CUdeviceptr address, size_t size)
{
    const struct work *work;
    DL_FOREACH (queue, work)
        if (work->fill.target < address + size && address < work->fill.target + work->size)
            return true;
    return false;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void **parameters, void **extra)
{
    ENTER();
    TRY(stream_get(&stream));
    TRY(context_owner(stream->context)->fault);
    TRY(capture_check_legacy_use(stream));
    if (stream->capture != CU_STREAM_CAPTURE_STATUS_NONE)
        return CUDA_SUCCESS;
    work_stall_behind_frees(stream->context);
    TRY(kernel_grow_local_memory(function, context_owner(stream->context)));
    struct work *work = enqueue(stream);
    work->fill = *(const struct fill_arguments *)parameters[0];
    work->size = work->fill.words * sizeof(unsigned);
    work->deadline = clock_now() + work->fill.nanoseconds;
    return CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *argument)
{
    ENTER();
    if (!function)
        return CUDA_SUCCESS; /* for the tests that call every forwarded function blindly */
    TRY(stream_get(&stream));
    struct work *work = enqueue(stream);
    work->function = function;
    work->argument = argument;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
    ENTER();
    CUcontext context;
    TRY(context_get(&context));
    TRY(capture_check_context(context));
    work_wait_for_context(context);
    stream_pools_synchronized();
    return context_owner(context)->fault;
}

static CUresult query_or_wait(work_filter *matches, const void *subject, CUcontext context,
                              bool wait)
{
    TRY(capture_check_unsafe_call());
    if (wait)
        wait_for(matches, subject);
    TRY(context_owner(context)->fault);
    return any_queued(matches, subject, UINT64_MAX) && !wait ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream)
{
    ENTER();
    TRY(stream_get(&stream));
    return query_or_wait(is_of_stream, stream, stream->context, false);
}

CUresult cuStreamSynchronize(CUstream stream)
{
    ENTER();
    TRY(stream_get(&stream));
    stream_pools_synchronized();
    return query_or_wait(is_of_stream, stream, stream->context, true);
}

/* The real driver would read freed memory. */
static CUcontext living_context_of(CUevent event)
{
    if (event->context->id != event->context_id)
        sim_abort("an event was used after its context's end", (CUdeviceptr)event);
    return event->context;
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    ENTER();
    CUcontext context;
    TRY(context_get(&context));
    *event = calloc(1, sizeof **event);
    (*event)->context = context;
    (*event)->context_id = context->id;
    (*event)->lazy = flags == CU_EVENT_DISABLE_TIMING;
    (*event)->sleeps = flags & CU_EVENT_BLOCKING_SYNC;
    DL_APPEND(events, *event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    ENTER();
    TRY(stream_get(&stream));
    REQUIRE(context_owner(living_context_of(event)) == context_owner(stream->context),
            CUDA_ERROR_INVALID_HANDLE);
    TRY(capture_check_legacy_use(stream));
    event->captured = stream->capture != CU_STREAM_CAPTURE_STATUS_NONE;
    if (event->captured)
        return CUDA_SUCCESS;
    struct work *work = enqueue(stream);
    work->hidden_from_stream = event->lazy;
    event->serial = work->serial;
    event->behind_whole_context = false;
    return CUDA_SUCCESS;
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags)
{
    TRY(cuEventRecord(event, stream));
    event->captured &= flags != CU_EVENT_RECORD_EXTERNAL;
    return CUDA_SUCCESS;
}

VARIANT(cuEventRecord_ptsz, (CUevent event, CUstream stream),
        cuEventRecord(event, stream_per_thread(stream)))
VARIANT(cuEventRecordWithFlags_ptsz, (CUevent event, CUstream stream, unsigned flags),
        cuEventRecordWithFlags(event, stream_per_thread(stream), flags))

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    ENTER();
    if (!event)
        return CUDA_SUCCESS; /* for the tests that call every forwarded function blindly */
    TRY(stream_get(&stream));
    if (stream->capture == CU_STREAM_CAPTURE_STATUS_NONE) {
        enqueue(stream)->awaited = event->serial;
    } else if (!event->captured) {
        stream->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
        return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
    }
    return CUDA_SUCCESS;
}

CUresult cuCtxRecordEvent(CUcontext context, CUevent event)
{
    ENTER();
    REQUIRE(living_context_of(event) == context, CUDA_ERROR_INVALID_HANDLE);
    TRY(capture_check_context(context));
    event->serial = serials_given;
    event->behind_whole_context = true;
    return CUDA_SUCCESS;
}

CUresult cuCtxWaitEvent(CUcontext context, CUevent event)
{
    ENTER();
    if (!event)
        return CUDA_SUCCESS; /* for the tests that call every forwarded function blindly */
    REQUIRE(living_context_of(event) == context && event->behind_whole_context,
            CUDA_ERROR_NOT_SUPPORTED);
    TRY(capture_check_context(context));
    context->ordered_behind = size_max(context->ordered_behind, event->serial);
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
    ENTER();
    return query_or_wait(is_of_event, event, living_context_of(event), false);
}

CUresult cuEventSynchronize(CUevent event)
{
    ENTER();
    if (event->sleeps)
        sim_count("a wait that slept");
    return query_or_wait(is_of_event, event, living_context_of(event), true);
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end)
{
    ENTER();
    REQUIRE(start->serial && end->serial && !start->lazy && !end->lazy, CUDA_ERROR_INVALID_HANDLE);
    TRY(query_or_wait(is_of_event, start, living_context_of(start), false));
    TRY(query_or_wait(is_of_event, end, living_context_of(end), false));
    *milliseconds = (float)(int64_t)(end->passed_at - start->passed_at) / MILLISECOND;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event)
{
    ENTER();
    living_context_of(event);
    DL_DELETE(events, event);
    free(event);
    return CUDA_SUCCESS;
}
