#include "allocator/unpooled/stream_pools.h"

#include <stdlib.h>
#include <utlist.h>

struct stream_pool {
    CUmemoryPool handle;
    CUdevice ordinal; /* CU_DEVICE_INVALID until it is known */
    bool has_own_threshold;
    struct stream_pool *next;
};

static struct lock lock = LOCK_INITIALIZER(LOCK_STREAM_POOLS);
static struct stream_pool *pools;
static bool lacks_a_threshold; /* the host had no memory to note it */
static atomic_bool are_used;
static atomic_bool serve_graphs;
static atomic_bool skips_counting;
static _Atomic uint64_t waits_since_use;

bool stream_pools_are_used(void)
{
    return atomic_load_explicit(&are_used, memory_order_relaxed);
}

void stream_pools_note_use(bool is_counted)
{
    if (!are_used)
        are_used = true;
    if (!is_counted && !skips_counting)
        skips_counting = true;
    if (waits_since_use > 0)
        waits_since_use = 0;
}

bool stream_pools_serve_graphs(void)
{
    return serve_graphs;
}

void stream_pools_note_graph_use(void)
{
    serve_graphs = true;
}

CUdevice stream_pools_device_at(CUmemLocation location)
{
    switch ((int)location.type) {
    case CU_MEM_LOCATION_TYPE_DEVICE:
        return location.id;
    case ABI_LOCATION_LOCALITY_DOMAIN:
        return location.id & 0xff;
    case ABI_LOCATION_HOST ... ABI_LOCATION_HOST_NUMA_CURRENT:
        return CU_DEVICE_CPU;
    default:
        return CU_DEVICE_INVALID;
    }
}

/* NULL where the host has no memory. */
static struct stream_pool *record_of(CUmemoryPool pool)
{
    struct stream_pool *known;
    LL_SEARCH_SCALAR(pools, known, handle, pool);
    if (!known && pool && (known = malloc(sizeof *known))) {
        *known = (struct stream_pool){pool, CU_DEVICE_INVALID, .next = pools};
        pools = known;
    }
    return known;
}

CUdevice stream_pools_place(CUmemoryPool pool, CUdevice ordinal)
{
    lock_take(&lock);
    struct stream_pool *known = record_of(pool);
    if (known && known->ordinal == CU_DEVICE_INVALID)
        known->ordinal = ordinal;
    ordinal = known ? known->ordinal : ordinal;
    lock_release(&lock);
    return ordinal;
}

void stream_pools_note_own_threshold(CUmemoryPool pool)
{
    lock_take(&lock);
    struct stream_pool *known = record_of(pool);
    if (known)
        known->has_own_threshold = true;
    lacks_a_threshold |= !known;
    lock_release(&lock);
}

bool stream_pools_has_own_threshold(CUmemoryPool pool)
{
    const struct stream_pool *known;
    lock_take(&lock);
    LL_SEARCH_SCALAR(pools, known, handle, pool);
    bool has = lacks_a_threshold || (known && known->has_own_threshold);
    lock_release(&lock);
    return has;
}

CUresult stream_pools_destroy(CUmemoryPool pool)
{
    struct stream_pool *known;
    lock_take(&lock);
    CUresult result = DRIVER(cuMemPoolDestroy, pool);
    LL_SEARCH_SCALAR(pools, known, handle, pool);
    if (known && result == CUDA_SUCCESS) {
        LL_DELETE(pools, known);
        free(known);
    }
    lock_release(&lock);
    return result;
}

size_t stream_pools_attribute(CUmemoryPool pool, CUmemPool_attribute attribute)
{
    cuuint64_t bytes = 0;
    DRIVER(cuMemPoolGetAttribute, pool, attribute, &bytes);
    return bytes;
}

static size_t sum_over_pools(CUdevice ordinal, CUmemPool_attribute attribute)
{
    size_t total = 0;
    const struct stream_pool *pool;
    LL_FOREACH (pools, pool)
        total += pool->ordinal == ordinal ? stream_pools_attribute(pool->handle, attribute) : 0;
    return total;
}

static size_t held_by_pools(CUdevice ordinal, bool trim)
{
    const struct stream_pool *pool;
    LL_FOREACH (pools, pool)
        if (trim && pool->ordinal == ordinal)
            DRIVER(cuMemPoolTrimTo, pool->handle, 0);
    return sum_over_pools(ordinal, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
}

static size_t held_by_graphs(CUdevice ordinal, bool trim)
{
    cuuint64_t held = 0;
    if (trim)
        DRIVER(cuDeviceGraphMemTrim, ordinal);
    DRIVER(cuDeviceGetGraphMemAttribute, ordinal, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &held);
    return held;
}

/* The one pool that a program can use without a call that names it. */
static void place_default_pool(CUdevice ordinal)
{
    static _Atomic uint64_t placed;
    CUmemoryPool usual = NULL;
    if (placed >> ordinal & 1)
        return;
    IN_RELAXED_MODE(DRIVER(cuDeviceGetDefaultMemPool, &usual, ordinal));
    stream_pools_place(usual, ordinal);
    placed |= (uint64_t)1 << ordinal;
}

static size_t surplus_of(const struct stream_pool *pool)
{
    size_t threshold = stream_pools_attribute(pool->handle, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
    if (threshold == UINT64_MAX)
        return 0;
    size_t used = stream_pools_attribute(pool->handle, CU_MEMPOOL_ATTR_USED_MEM_CURRENT);
    return size_left(stream_pools_attribute(pool->handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT),
                     size_max(threshold, size_round_up(used, STREAM_POOLS_PIECE)));
}

/* Once the frees have saved more than it would cost to map the surplus again, it may as well go. */
bool stream_pools_must_not_be_trimmed(CUdevice ordinal)
{
    enum {
        WAITS_FOR_A_MIB = 4
    };
    size_t surplus = 0;
    const struct stream_pool *pool;
    place_default_pool(ordinal);
    lock_take(&lock);
    LL_FOREACH (pools, pool)
        surplus += surplus_of(pool);
    lock_release(&lock);
    return surplus > 0 && waits_since_use++ < surplus / MIB * WAITS_FOR_A_MIB;
}

struct stream_pools_use stream_pools_uncounted(struct device *device)
{
    if (!are_used)
        return (struct stream_pools_use){0};
    place_default_pool(device->ordinal);
    lock_take(&lock);
    size_t held = IN_RELAXED_MODE(held_by_pools(device->ordinal, false));
    size_t in_use =
        IN_RELAXED_MODE(sum_over_pools(device->ordinal, CU_MEMPOOL_ATTR_USED_MEM_CURRENT));
    size_t in_graphs = IN_RELAXED_MODE(held_by_graphs(device->ordinal, false));
    lock_release(&lock);
    device_lock(device);
    size_t counted = device->ledger.card.live_in_stream_pools;
    device_unlock(device);
    size_t live = skips_counting ? size_left(in_use, counted) : 0;
    return (struct stream_pools_use){live, size_left(held, counted + live) + in_graphs};
}

void stream_pools_measure(struct device *device, bool trim)
{
    if (device->ledger.card.policy.limit == SIZE_UNLIMITED || !(are_used || serve_graphs))
        return;
    lock_take(&lock);
    size_t in_pools = IN_RELAXED_MODE(held_by_pools(device->ordinal, trim));
    size_t in_graphs = serve_graphs ? IN_RELAXED_MODE(held_by_graphs(device->ordinal, trim)) : 0;
    device_lock(device);
    device->ledger.card.stream_pools = in_pools;
    device->ledger.card.graphs = in_graphs;
    device_unlock(device);
    lock_release(&lock);
}
