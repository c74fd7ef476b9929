/* Streams, and the rules of capture. A capture records nothing; it only forbids. */
#include "state.h"

static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static CUstream create(CUcontext context)
{
    CUstream stream = calloc(1, sizeof *stream);
    stream->context = context;
    stream->thread = pthread_self();
    LL_PREPEND(sim.streams, stream);
    return stream;
}

static bool is_this_threads(CUstream stream)
{
    return pthread_equal(stream->thread, pthread_self());
}

static CUstream own_stream(CUcontext context)
{
    CUstream stream;
    LL_FOREACH (sim.streams, stream)
        if (stream->per_thread && stream->context == context && is_this_threads(stream))
            return stream;
    stream = create(context);
    stream->per_thread = true;
    return stream;
}

/* Turns the special handles into streams of the current context. */
CUresult stream_get(CUstream *stream)
{
    if (*stream && *stream != CU_STREAM_LEGACY && *stream != CU_STREAM_PER_THREAD)
        return (*stream)->context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
    CUcontext context;
    TRY(context_get(&context));
    *stream = *stream == CU_STREAM_PER_THREAD ? own_stream(context) : &context->legacy_stream;
    return CUDA_SUCCESS;
}

CUstream stream_per_thread(CUstream stream)
{
    return stream ? stream : CU_STREAM_PER_THREAD;
}

void stream_drop_all(CUcontext context)
{
    CUstream stream;
    LL_FOREACH (sim.streams, stream)
        if (stream->context == context)
            *stream = (struct CUstream_st){.next = stream->next};
}

static CUresult invalidate(bool (*is_in_the_way)(CUstream, CUcontext), CUcontext context,
                           CUresult error)
{
    CUresult result = CUDA_SUCCESS;
    CUstream stream;
    LL_FOREACH (sim.streams, stream) {
        if (stream->capture != CU_STREAM_CAPTURE_STATUS_NONE && is_in_the_way(stream, context)) {
            stream->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
            result = error;
        }
    }
    return result;
}

static bool forbids_unsafe_calls(CUstream stream, CUcontext unused)
{
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return false;
    if (is_this_threads(stream))
        return stream->capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           stream->capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

static bool is_in_context(CUstream stream, CUcontext context)
{
    return stream->context == context || stream->context->parent == context;
}

static bool blocks_legacy_stream(CUstream stream, CUcontext context)
{
    return stream->context == context && !stream->non_blocking;
}

CUresult capture_check_unsafe_call(void)
{
    return invalidate(forbids_unsafe_calls, NULL, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

CUresult capture_check_context(CUcontext context)
{
    return invalidate(is_in_context, context, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

CUresult capture_check_legacy_use(CUstream stream)
{
    if (stream != &stream->context->legacy_stream)
        return CUDA_SUCCESS;
    return invalidate(blocks_legacy_stream, stream->context, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    ENTER();
    CUcontext context;
    TRY(context_get(&context));
    *stream = create(context);
    (*stream)->non_blocking = flags & CU_STREAM_NON_BLOCKING;
    return CUDA_SUCCESS;
}

/* Queued work goes on, so the stream's record stays. */
CUresult cuStreamDestroy_v2(CUstream stream)
{
    ENTER();
    TRY(stream_get(&stream));
    stream->capture = CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context)
{
    ENTER();
    TRY(stream_get(&stream));
    *context = stream->context;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetGreenCtx(CUstream stream, CUgreenCtx *green)
{
    ENTER();
    TRY(stream_get(&stream));
    TRY(capture_check_legacy_use(stream));
    *green = stream->context->parent ? (CUgreenCtx)stream->context : NULL;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode)
{
    ENTER();
    TRY(stream_get(&stream));
    REQUIRE(stream != &stream->context->legacy_stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE(stream->capture == CU_STREAM_CAPTURE_STATUS_NONE, CUDA_ERROR_ILLEGAL_STATE);
    work_stall_behind_frees(stream->context);
    stream->capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    stream->capture_mode = mode;
    stream->thread = pthread_self();
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    ENTER();
    TRY(stream_get(&stream));
    CUstreamCaptureStatus status = stream->capture;
    REQUIRE(status != CU_STREAM_CAPTURE_STATUS_NONE, CUDA_ERROR_ILLEGAL_STATE);
    stream->capture = CU_STREAM_CAPTURE_STATUS_NONE;
    if (graph)
        *graph = (CUgraph)stream->graph_bytes;
    stream->graph_bytes = 0;
    REQUIRE(is_this_threads(stream) || stream->capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED,
            CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    REQUIRE(status == CU_STREAM_CAPTURE_STATUS_ACTIVE, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    ENTER();
    TRY(stream_get(&stream));
    *status = stream->capture;
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    ENTER();
    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags)
{
    ENTER();
    *graph = NULL;
    return CUDA_SUCCESS;
}

#define GLOBAL CU_STREAM_CAPTURE_MODE_GLOBAL
#define TO_GRAPH                                                                             \
    (CUstream stream, CUgraph graph, const CUgraphNode *nodes, const CUgraphEdgeData *edges, \
     size_t count, CUstreamCaptureMode mode)
#define RECAPTURE                                                                                 \
    (CUstream stream, CUstreamCaptureMode mode, CUgraph graph, CUgraphRecaptureCallback callback, \
     void *data)

VARIANT(cuStreamDestroy, (CUstream stream), cuStreamDestroy_v2(stream))
VARIANT(cuStreamBeginCapture, (CUstream stream), cuStreamBeginCapture_v2(stream, GLOBAL))
VARIANT(cuStreamBeginCapture_ptsz, (CUstream stream),
        cuStreamBeginCapture_v2(stream_per_thread(stream), GLOBAL))
VARIANT(cuStreamBeginCapture_v2_ptsz, (CUstream stream, CUstreamCaptureMode mode),
        cuStreamBeginCapture_v2(stream_per_thread(stream), mode))
VARIANT(cuStreamBeginCaptureToGraph, TO_GRAPH, cuStreamBeginCapture_v2(stream, mode))
VARIANT(cuStreamBeginCaptureToGraph_ptsz, TO_GRAPH, cuStreamBeginCapture_v2_ptsz(stream, mode))
VARIANT(cuStreamBeginRecaptureToGraph, RECAPTURE, cuStreamBeginCapture_v2(stream, mode))
VARIANT(cuStreamBeginRecaptureToGraph_ptsz, RECAPTURE, cuStreamBeginCapture_v2_ptsz(stream, mode))
VARIANT(cuStreamEndCapture_ptsz, (CUstream stream, CUgraph *graph),
        cuStreamEndCapture(stream_per_thread(stream), graph))

#define TO_CIG (CUstream stream, CUstreamCigCaptureParams * parameters)

VARIANT(cuStreamBeginCaptureToCig, TO_CIG,
        cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_RELAXED))
VARIANT(cuStreamBeginCaptureToCig_ptsz, TO_CIG,
        cuStreamBeginCaptureToCig(stream_per_thread(stream), parameters))
VARIANT(cuStreamEndCaptureToCig, (CUstream stream), cuStreamEndCapture(stream, NULL))
VARIANT(cuStreamEndCaptureToCig_ptsz, (CUstream stream), cuStreamEndCapture_ptsz(stream, NULL))
