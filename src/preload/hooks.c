/* The exported driver symbols: one function for each row of DRIVER_HOOKED, and no policy. */
#include "device/capture.h"
#include "device/memory.h"
#include "device/process.h"
#include "device/room.h"
#include "device/teardown.h"
#include "device/wait.h"
#include "preload/lookup.h"

static CUstream per_thread(CUstream stream)
{
    return stream ? stream : CU_STREAM_PER_THREAD;
}

/* Look-ups. */

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags)
{
    driver_load();
    struct procedure_query query = {name, version, flags, __builtin_return_address(0)};
    CUresult result = DRIVER(cuGetProcAddress, name, function, version, flags);
    if (result == CUDA_SUCCESS)
        lookup_substitute_procedure(query, function);
    return result;
}

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status)
{
    driver_load();
    struct procedure_query query = {name, version, flags, __builtin_return_address(0)};
    CUresult result = DRIVER(cuGetProcAddress_v2, name, function, version, flags, status);
    if (result == CUDA_SUCCESS)
        lookup_substitute_procedure(query, function);
    return result;
}

/* Memory. */

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size)
{
    return memory_allocate(address, size);
}

CUresult cuMemFree_v2(CUdeviceptr address)
{
    return memory_free(address);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    return memory_free_async(address, stream);
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream)
{
    return memory_free_async(address, per_thread(stream));
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
    return memory_export(handle, address);
}

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total)
{
    return room_get_info(free_bytes, total);
}

/* Allocators that we do not pool get the cache, and one more try, before they fail. */

#define RETRY_AFTER(make_room, ...)        \
    driver_load();                         \
    CUresult result = DRIVER(__VA_ARGS__); \
    return result == CUDA_ERROR_OUT_OF_MEMORY && (make_room) ? DRIVER(__VA_ARGS__) : result

CUresult cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                            unsigned element_size)
{
    RETRY_AFTER(room_make_in_current_context(), cuMemAllocPitch_v2, address, pitch, width, height,
                element_size);
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream)
{
    RETRY_AFTER(room_make_for_stream(stream), cuMemAllocAsync, address, size, stream);
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *address, size_t size, CUstream stream)
{
    RETRY_AFTER(room_make_for_stream(per_thread(stream)), cuMemAllocAsync_ptsz, address, size,
                stream);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t size, CUmemoryPool pool,
                                 CUstream stream)
{
    RETRY_AFTER(room_make_for_stream(stream), cuMemAllocFromPoolAsync, address, size, pool, stream);
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *address, size_t size, CUmemoryPool pool,
                                      CUstream stream)
{
    RETRY_AFTER(room_make_for_stream(per_thread(stream)), cuMemAllocFromPoolAsync_ptsz, address,
                size, pool, stream);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    RETRY_AFTER(room_make_at(&properties->location), cuMemCreate, handle, size, properties, flags);
}

CUresult cuArrayCreate_v2(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *shape)
{
    RETRY_AFTER(room_make_in_current_context(), cuArrayCreate_v2, array, shape);
}

CUresult cuArray3DCreate_v2(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    RETRY_AFTER(room_make_in_current_context(), cuArray3DCreate_v2, array, shape);
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                                unsigned levels)
{
    RETRY_AFTER(room_make_in_current_context(), cuMipmappedArrayCreate, array, shape, levels);
}

/* Peers. */

CUresult cuCtxEnablePeerAccess(CUcontext accessed, unsigned flags)
{
    bool active = process_active();
    CUresult result = DRIVER(cuCtxEnablePeerAccess, accessed, flags);
    if (active && result == CUDA_SUCCESS)
        wait_note_peer_access(accessed, true);
    return result;
}

CUresult cuCtxDisablePeerAccess(CUcontext accessed)
{
    bool active = process_active();
    CUresult result = DRIVER(cuCtxDisablePeerAccess, accessed);
    if (active && result == CUDA_SUCCESS)
        wait_note_peer_access(accessed, false);
    return result;
}

/* The end of a context. */

#define TEARDOWN_HOOK(symbol, type, ...)                       \
    CUresult symbol(type target)                               \
    {                                                          \
        struct teardown teardown = {__VA_ARGS__};              \
        teardown_begin(teardown);                              \
        return teardown_end(teardown, DRIVER(symbol, target)); \
    }

TEARDOWN_HOOK(cuCtxDestroy, CUcontext, TEARDOWN_ANY_DEVICE, .handle = target, .certain = true)
TEARDOWN_HOOK(cuCtxDestroy_v2, CUcontext, TEARDOWN_ANY_DEVICE, .handle = target, .certain = true)
TEARDOWN_HOOK(cuCtxDetach, CUcontext, TEARDOWN_ANY_DEVICE, .handle = target)
TEARDOWN_HOOK(cuDevicePrimaryCtxRelease, CUdevice, .ordinal = target)
TEARDOWN_HOOK(cuDevicePrimaryCtxRelease_v2, CUdevice, .ordinal = target)
TEARDOWN_HOOK(cuDevicePrimaryCtxReset, CUdevice, .ordinal = target)
TEARDOWN_HOOK(cuDevicePrimaryCtxReset_v2, CUdevice, .ordinal = target)
/* A green context may hold the last reference to its primary one. */
TEARDOWN_HOOK(cuGreenCtxDestroy, CUgreenCtx, .ordinal = TEARDOWN_ANY_DEVICE)

/* Captures. */

#define BEGIN_CAPTURE(meant_stream, ...)                       \
    struct capture *capture = capture_beginning(meant_stream); \
    return capture_begun(capture, DRIVER(__VA_ARGS__))

#define END_CAPTURE(meant_stream, ...)                      \
    struct capture *capture = capture_ending(meant_stream); \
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

CUresult cuStreamDestroy(CUstream stream)
{
    END_CAPTURE(stream, cuStreamDestroy, stream);
}

CUresult cuStreamDestroy_v2(CUstream stream)
{
    END_CAPTURE(stream, cuStreamDestroy_v2, stream);
}
