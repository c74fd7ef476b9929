/* The driver's stream-ordered pools, and the graphs that allocate from them. */
#include "allocator/calls/stream_ordered.h"
#include "allocator/device/pause.h"
#include "allocator/paging/paging.h"
#include "allocator/unpooled/charges.h"
#include "allocator/unpooled/retention.h"
#include "allocator/unpooled/stream_pools.h"
#include "preload/hooks/hook.h"

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream)
{
    ALLOCATION_BY("cuMemAllocAsync");
    return stream_ordered_allocate(address, size, NULL, stream);
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *address, size_t size, CUstream stream)
{
    ALLOCATION_BY("cuMemAllocAsync");
    return stream_ordered_allocate(address, size, NULL, per_thread(stream));
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t size, CUmemoryPool pool,
                                 CUstream stream)
{
    ALLOCATION_BY("cuMemAllocFromPoolAsync");
    return stream_ordered_allocate(address, size, &pool, stream);
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *address, size_t size, CUmemoryPool pool,
                                      CUstream stream)
{
    ALLOCATION_BY("cuMemAllocFromPoolAsync");
    return stream_ordered_allocate(address, size, &pool, per_thread(stream));
}

/* Only these calls tell where a pool's memory is. */

static CUresult place(CUresult result, const CUmemoryPool *pool, const CUmemLocation *location)
{
    if (result == CUDA_SUCCESS && process_active())
        stream_pools_place(*pool, stream_pools_device_at(*location));
    return result;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
    driver_load();
    return place(RETRY_ON_OOM(request_anywhere(), DRIVER(cuMemPoolCreate, pool, properties)), pool,
                 properties ? &properties->location : &(CUmemLocation){0});
}

#define GET_POOL_HOOK(symbol)                                                              \
    CUresult symbol(CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type) \
    {                                                                                      \
        driver_load();                                                                     \
        return place(DRIVER(symbol, pool, location, type), pool, location);                \
    }

GET_POOL_HOOK(cuMemGetDefaultMemPool)
GET_POOL_HOOK(cuMemGetMemPool)

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
    return process_active() ? stream_pools_destroy(pool) : DRIVER(cuMemPoolDestroy, pool);
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    return process_active() ? retention_get_attribute(pool, attribute, value)
                            : DRIVER(cuMemPoolGetAttribute, pool, attribute, value);
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    return process_active() ? retention_set_attribute(pool, attribute, value)
                            : DRIVER(cuMemPoolSetAttribute, pool, attribute, value);
}

/* Graphs. */

#define AS_AN_ACCESS(stream, call) \
    ({                             \
        ACCESS_TO_MEMORY();        \
        call;                      \
    })

#define AS_A_LAUNCH(stream, call)                                                         \
    TIMED_IF_ON_HOST(paging_watches_launches() ? paging_note_launch(NULL) : NULL, stream, \
                     THROUGH_LAUNCH_GATE(call))

#define GRAPH_HOOK(symbol, meant_stream, call)                                        \
    CUresult symbol(CUgraphExec graph, CUstream stream)                               \
    {                                                                                 \
        if (!process_active())                                                        \
            return DRIVER(symbol, graph, stream);                                     \
        CUresult result = stream_ordered_admit_graph(graph, meant_stream);            \
        return result != CUDA_SUCCESS                                                 \
                   ? result                                                           \
                   : RETRY_ON_OOM(request_anywhere(),                                 \
                                  call(meant_stream, DRIVER(symbol, graph, stream))); \
    }

GRAPH_HOOK(cuGraphLaunch, stream, AS_A_LAUNCH)
GRAPH_HOOK(cuGraphLaunch_ptsz, per_thread(stream), AS_A_LAUNCH)
GRAPH_HOOK(cuGraphUpload, stream, AS_AN_ACCESS)
GRAPH_HOOK(cuGraphUpload_ptsz, per_thread(stream), AS_AN_ACCESS)
