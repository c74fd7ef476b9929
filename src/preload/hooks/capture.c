/* The calls that begin and end stream captures. */
#include "allocator/device/capture.h"
#include "allocator/lookup/current.h"
#include "preload/hooks/hook.h"

static struct capture *beginning(CUstream stream)
{
    if (!process_active())
        return NULL;
    process_note_driver_in_use();
    const struct context *context = context_of_stream(stream);
    return capture_beginning(stream, context, call_note_stack()->framework);
}

/* The current context matters only to a per-thread stream, so the driver is not asked otherwise. */
static struct capture *ending(CUstream stream)
{
    if (!process_active() || !capture_any_open())
        return NULL;
    return capture_ending(stream, stream == CU_STREAM_PER_THREAD ? context_current() : NULL);
}

#define BEGIN_CAPTURE(meant_stream, ...)               \
    struct capture *capture = beginning(meant_stream); \
    return capture_begun(capture, DRIVER(__VA_ARGS__))

#define END_CAPTURE(meant_stream, ...)              \
    struct capture *capture = ending(meant_stream); \
    return capture_ended(capture, DRIVER(__VA_ARGS__))

CUresult cuStreamBeginCapture(CUstream stream)
{
    BEGIN_CAPTURE(stream, cuStreamBeginCapture, stream);
}

CUresult cuStreamBeginCapture_ptsz(CUstream stream)
{
    BEGIN_CAPTURE(per_thread(stream), cuStreamBeginCapture_ptsz, stream);
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode)
{
    BEGIN_CAPTURE(stream, cuStreamBeginCapture_v2, stream, mode);
}

CUresult cuStreamBeginCapture_v2_ptsz(CUstream stream, CUstreamCaptureMode mode)
{
    BEGIN_CAPTURE(per_thread(stream), cuStreamBeginCapture_v2_ptsz, stream, mode);
}

CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode *nodes,
                                     const CUgraphEdgeData *edges, size_t count,
                                     CUstreamCaptureMode mode)
{
    BEGIN_CAPTURE(stream, cuStreamBeginCaptureToGraph, stream, graph, nodes, edges, count, mode);
}

CUresult cuStreamBeginCaptureToGraph_ptsz(CUstream stream, CUgraph graph, const CUgraphNode *nodes,
                                          const CUgraphEdgeData *edges, size_t count,
                                          CUstreamCaptureMode mode)
{
    BEGIN_CAPTURE(per_thread(stream), cuStreamBeginCaptureToGraph_ptsz, stream, graph, nodes, edges,
                  count, mode);
}

CUresult cuStreamBeginRecaptureToGraph(CUstream stream, CUstreamCaptureMode mode, CUgraph graph,
                                       CUgraphRecaptureCallback callback, void *data)
{
    BEGIN_CAPTURE(stream, cuStreamBeginRecaptureToGraph, stream, mode, graph, callback, data);
}

CUresult cuStreamBeginRecaptureToGraph_ptsz(CUstream stream, CUstreamCaptureMode mode,
                                            CUgraph graph, CUgraphRecaptureCallback callback,
                                            void *data)
{
    BEGIN_CAPTURE(per_thread(stream), cuStreamBeginRecaptureToGraph_ptsz, stream, mode, graph,
                  callback, data);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    END_CAPTURE(stream, cuStreamEndCapture, stream, graph);
}

CUresult cuStreamEndCapture_ptsz(CUstream stream, CUgraph *graph)
{
    END_CAPTURE(per_thread(stream), cuStreamEndCapture_ptsz, stream, graph);
}

CUresult cuStreamBeginCaptureToCig(CUstream stream, CUstreamCigCaptureParams *parameters)
{
    BEGIN_CAPTURE(stream, cuStreamBeginCaptureToCig, stream, parameters);
}

CUresult cuStreamBeginCaptureToCig_ptsz(CUstream stream, CUstreamCigCaptureParams *parameters)
{
    BEGIN_CAPTURE(per_thread(stream), cuStreamBeginCaptureToCig_ptsz, stream, parameters);
}

CUresult cuStreamEndCaptureToCig(CUstream stream)
{
    END_CAPTURE(stream, cuStreamEndCaptureToCig, stream);
}

CUresult cuStreamEndCaptureToCig_ptsz(CUstream stream)
{
    END_CAPTURE(per_thread(stream), cuStreamEndCaptureToCig_ptsz, stream);
}

CUresult cuStreamDestroy(CUstream stream)
{
    END_CAPTURE(stream, cuStreamDestroy, stream);
}

CUresult cuStreamDestroy_v2(CUstream stream)
{
    END_CAPTURE(stream, cuStreamDestroy_v2, stream);
}
