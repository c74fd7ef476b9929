/*
 * Stream-ordered pools and graphs that allocate. As on the real driver, a pool grows by 32 MiB, and
 * lets go of a freed block only once the host has synchronised. Of what it keeps, the card shows
 * only the part that is under its threshold.
 */
#include "state.h"

#define PIECE (32 * MIB)
#define GRAPH_ADDRESS ((CUdeviceptr)1 << 59)

struct CUmemPoolHandle_st {
    bool on_host;
    size_t live;
    size_t unseen_frees;
    size_t reserved;
    size_t threshold;
    size_t most_live;
    size_t spare_on_card;
    CUmemoryPool next;
};

static struct CUmemPoolHandle_st defaults[SIM_MAX_DEVICES];
static CUmemoryPool made;
static size_t graphs_reserved[SIM_MAX_DEVICES];

static void set_spare(CUmemoryPool pool, size_t bytes)
{
    CUdevice device = 0;
    while (device < sim.device_count && pool != &defaults[device])
        device++;
    if (device == sim.device_count || bytes == pool->spare_on_card)
        return;
    card_give_back(device, pool->spare_on_card);
    pool->spare_on_card = bytes <= sim_free_bytes(device) && card_take(device, bytes) ? bytes : 0;
}

static void trim(CUmemoryPool pool, size_t keep)
{
    size_t needed = size_round_up(pool->live + pool->unseen_frees, PIECE);
    pool->reserved = size_min(pool->reserved, size_max(needed, size_round_down(keep, PIECE)));
    set_spare(pool, size_left(size_min(pool->reserved, pool->threshold), needed));
}

static void see_frees(CUmemoryPool pool)
{
    pool->unseen_frees = 0;
    trim(pool, pool->threshold);
}

void stream_pools_synchronized(void)
{
    for (size_t i = 0; i < SIM_MAX_DEVICES; i++)
        see_frees(&defaults[i]);
    for (CUmemoryPool pool = made; pool; pool = pool->next)
        see_frees(pool);
}

void stream_pools_note_free(struct range *allocation)
{
    CUmemoryPool pool = allocation ? allocation->pool : NULL;
    if (!pool)
        return;
    pool->live -= allocation->size;
    pool->unseen_frees += allocation->size;
    allocation->pool = NULL;
}

bool stream_pools_is_graphs(CUdeviceptr address)
{
    return address == GRAPH_ADDRESS;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t size, CUmemoryPool pool,
                                 CUstream stream)
{
    ENTER_AS("allocate");
    TRY(stream_get(&stream));
    if (stream->capture != CU_STREAM_CAPTURE_STATUS_NONE) {
        stream->graph_bytes += size;
        *address = GRAPH_ADDRESS;
        return CUDA_SUCCESS;
    }
    pool = pool ? pool : &defaults[stream->context->device];
    set_spare(pool, size_left(pool->spare_on_card, size));
    TRY(memory_allocate(address, size, pool->on_host ? MEMORY_PINNED : MEMORY_LASTING));
    memory_allocation_around(*address)->pool = pool;
    pool->live += size;
    pool->most_live = size_max(pool->most_live, pool->live);
    pool->unseen_frees = size_left(pool->unseen_frees, size);
    pool->reserved = size_max(pool->reserved, size_round_up(pool->live, PIECE));
    return CUDA_SUCCESS;
}

#define ASYNC (CUdeviceptr * address, size_t size, CUstream stream)

VARIANT(cuMemAllocAsync, ASYNC, cuMemAllocFromPoolAsync(address, size, NULL, stream))
VARIANT(cuMemAllocAsync_ptsz, ASYNC, cuMemAllocAsync(address, size, stream_per_thread(stream)))
VARIANT(cuMemAllocFromPoolAsync_ptsz,
        (CUdeviceptr * address, size_t size, CUmemoryPool pool, CUstream stream),
        cuMemAllocFromPoolAsync(address, size, pool, stream_per_thread(stream)))

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device)
{
    *pool = &defaults[device];
    return CUDA_SUCCESS;
}

VARIANT(cuDeviceGetMemPool, (CUmemoryPool * pool, CUdevice device),
        cuDeviceGetDefaultMemPool(pool, device))

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
    ENTER();
    *pool = calloc(1, sizeof **pool);
    (*pool)->on_host = properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE;
    LL_PREPEND(made, *pool);
    return CUDA_SUCCESS;
}

#define AT_LOCATION (CUmemoryPool * pool, CUmemLocation * location, CUmemAllocationType type)

VARIANT(cuMemGetDefaultMemPool, AT_LOCATION,
        cuMemPoolCreate(pool, &(CUmemPoolProps){.location = *location}))
VARIANT(cuMemGetMemPool, AT_LOCATION, cuMemGetDefaultMemPool(pool, location, type))

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
    ENTER();
    LL_DELETE(made, pool);
    free(pool);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    ENTER();
    if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH)
        pool->most_live = pool->live;
    else if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        pool->threshold = *(cuuint64_t *)value;
    else
        return CUDA_ERROR_NOT_SUPPORTED;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    ENTER();
    if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)
        *(cuuint64_t *)value = pool->reserved;
    else if (attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT)
        *(cuuint64_t *)value = pool->live;
    else if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH)
        *(cuuint64_t *)value = pool->most_live;
    else if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        *(cuuint64_t *)value = pool->threshold;
    else
        return CUDA_ERROR_NOT_SUPPORTED;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep)
{
    ENTER();
    trim(pool, keep);
    return CUDA_SUCCESS;
}

/* A graph's handle is the number of bytes that it allocates. It does nothing else. */

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long flags)
{
    ENTER();
    if (executable)
        *executable = (CUgraphExec)graph;
    return CUDA_SUCCESS;
}

static CUresult take_graphs_memory(const char *symbol, CUgraphExec graph, CUstream stream)
{
    ENTER_AS(symbol);
    TRY(stream_get(&stream));
    size_t *reserved = &graphs_reserved[stream->context->device];
    *reserved = size_max(*reserved, size_round_up((uintptr_t)graph, PIECE));
    return CUDA_SUCCESS;
}

#define GRAPH_CALL(symbol)                                \
    VARIANT(symbol, (CUgraphExec graph, CUstream stream), \
            take_graphs_memory(#symbol, graph, stream))

GRAPH_CALL(cuGraphLaunch)
GRAPH_CALL(cuGraphLaunch_ptsz)
GRAPH_CALL(cuGraphUpload)
GRAPH_CALL(cuGraphUpload_ptsz)

CUresult cuDeviceGetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attribute, void *value)
{
    ENTER();
    *(cuuint64_t *)value = graphs_reserved[device];
    return CUDA_SUCCESS;
}

CUresult cuDeviceGraphMemTrim(CUdevice device)
{
    ENTER();
    graphs_reserved[device] = 0;
    return CUDA_SUCCESS;
}
