#include "allocator/unpooled/retention.h"

#include "allocator/device/process.h"
#include "allocator/unpooled/stream_pools.h"
#include "base/clock.h"
#include "base/hash.h"

/* Watching costs a fifth of an allocation and its free, so it thins out while no pool grows. */
#define MOST_CALLS_SKIPPED 128

static struct lock lock = LOCK_INITIALIZER(LOCK_RETENTION);

static struct retention {
    _Atomic CUmemoryPool pool; /* NULL until the program has used it */
    _Atomic size_t threshold;  /* ours; 0 while nothing is retained */
    size_t high;               /* the most that the pool has lately grown to */
    uint64_t grew_at;
    uint64_t reviewed_at;
    size_t most_used; /* before our last reset of the driver's own figure */
} retentions[SETTINGS_MAX_DEVICES];

static atomic_bool was_called; /* since the background thread last looked */
static _Atomic uint64_t called_at;

static THREAD_LOCAL struct {
    unsigned left;
    unsigned most;
    uint64_t samples;
} skipping;

static size_t held_by(CUmemoryPool pool)
{
    return stream_pools_attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
}

/* Changing the threshold. These need the lock. */

static void note_levels(struct device *device)
{
    const struct retention *retention = &retentions[device->ordinal];
    size_t threshold = retention->threshold;
    size_t unused = 0;
    if (threshold > 0) {
        size_t used = stream_pools_attribute(retention->pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT);
        unused = size_left(size_min(held_by(retention->pool), threshold),
                           size_round_up(used, STREAM_POOLS_PIECE));
    }
    device_lock(device);
    device->ledger.card.retention = threshold;
    device->ledger.card.cached_by_driver = unused;
    device_unlock(device);
}

static void set_threshold(struct retention *retention, size_t bytes)
{
    if (IN_RELAXED_MODE(DRIVER(cuMemPoolSetAttribute, retention->pool,
                               CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(cuuint64_t){bytes})) ==
            CUDA_SUCCESS ||
        bytes == 0)
        retention->threshold = bytes;
}

static size_t allowed_of(struct device *device, size_t wanted)
{
    device_lock(device);
    size_t allowed = usage_allowed_retention(&device->ledger.card, wanted);
    device_unlock(device);
    return size_round_down(allowed, STREAM_POOLS_PIECE);
}

static size_t lower_to(struct device *device, size_t bytes)
{
    struct retention *retention = &retentions[device->ordinal];
    if (bytes >= retention->threshold)
        return 0;
    size_t before = held_by(retention->pool);
    device_lock(device);
    device->idle_releases_begun++;
    device_unlock(device);
    set_threshold(retention, bytes);
    IN_RELAXED_MODE(DRIVER(cuMemPoolTrimTo, retention->pool, bytes));
    size_t released = size_left(before, held_by(retention->pool));
    note_levels(device);
    stream_pools_measure(device, false);
    device_lock(device);
    device->idle_releases_ended++;
    device_unlock(device);
    return released;
}

/* Allocations. */

bool retention_note_call(void)
{
    if (UNLIKELY(!atomic_load_explicit(&was_called, memory_order_relaxed)))
        was_called = true;
    if (LIKELY(skipping.left > 0)) {
        skipping.left--;
        return false;
    }
    /* By chance, or a loop might show us the same one of its calls each time. */
    skipping.left = (unsigned)(hash_mix(++skipping.samples) % (skipping.most / 4 + 1));
    skipping.most += skipping.most < 4 * MOST_CALLS_SKIPPED;
    return true;
}

struct retention_watch retention_begin(struct context *context, CUmemoryPool pool)
{
    int ordinal = context->device->ordinal;
    struct retention *retention = &retentions[ordinal];
    CUmemoryPool usual = retention->pool;
    if (!process_is_caching())
        return (struct retention_watch){0};
    if (!usual &&
        IN_RELAXED_MODE(DRIVER(cuDeviceGetDefaultMemPool, &usual, ordinal)) == CUDA_SUCCESS)
        retention->pool = usual;
    bool is_ours = usual && pool == usual &&
                   (retention->threshold > 0 || !stream_pools_has_own_threshold(pool));
    return (struct retention_watch){is_ours ? context : NULL, is_ours ? held_by(pool) : 0};
}

/* The pool is taking again what it gave back a moment ago. */
static void raise_to(struct device *device, size_t wanted)
{
    struct retention *retention = &retentions[device->ordinal];
    size_t allowed = allowed_of(device, wanted);
    if (allowed <= retention->threshold || stream_pools_has_own_threshold(retention->pool))
        return;
    if (retention->threshold == 0)
        retention->reviewed_at = clock_now();
    set_threshold(retention, allowed);
    note_levels(device);
}

enum retention_outcome retention_end(struct retention_watch watch)
{
    if (!watch.context)
        return RETENTION_NONE;
    struct device *device = watch.context->device;
    struct retention *retention = &retentions[device->ordinal];
    size_t held = held_by(retention->pool);
    if (held <= watch.held_before)
        return retention->threshold > 0 ? RETENTION_HIT : RETENTION_NONE;
    skipping.left = skipping.most = 0;
    device_lock(device);
    context_measure_card_relock(watch.context);
    device_unlock(device);
    lock_take(&lock);
    uint64_t now = clock_now();
    if (now - retention->grew_at >= device->ledger.card.policy.idle_release)
        retention->high = 0;
    if (watch.held_before < retention->high)
        raise_to(device, size_min(held, retention->high));
    retention->high = size_max(retention->high, held);
    retention->grew_at = now;
    lock_release(&lock);
    return retention->threshold > 0 ? RETENTION_MISS : RETENTION_NONE;
}

/* Giving back. */

void retention_measure(struct device *device)
{
    if (retentions[device->ordinal].threshold == 0)
        return;
    lock_take(&lock);
    note_levels(device);
    lock_release(&lock);
}

/* As the cap on the pools: half as much again as the most that was in use. */
static size_t needed_since_review(struct retention *retention)
{
    size_t most = stream_pools_attribute(retention->pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH);
    IN_RELAXED_MODE(DRIVER(cuMemPoolSetAttribute, retention->pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH,
                           &(cuuint64_t){0}));
    retention->most_used = size_max(retention->most_used, most);
    return size_round_up(most + most / 2, STREAM_POOLS_PIECE);
}

size_t retention_tend(struct device *device)
{
    struct retention *retention = &retentions[device->ordinal];
    uint64_t idle_time = device->ledger.card.policy.idle_release;
    uint64_t now = clock_now();
    if (atomic_exchange(&was_called, false))
        called_at = now;
    if (retention->threshold == 0)
        return 0;
    lock_take(&lock);
    note_levels(device);
    size_t wanted = now - called_at < idle_time ? retention->threshold : 0;
    if (size_left(now, retention->reviewed_at) >= idle_time) {
        wanted = size_min(wanted, needed_since_review(retention));
        retention->reviewed_at = now;
    }
    size_t released = lower_to(device, allowed_of(device, wanted));
    lock_release(&lock);
    return released;
}

size_t retention_give_back(struct device *device)
{
    if (retentions[device->ordinal].threshold == 0)
        return 0;
    lock_take(&lock);
    size_t released = lower_to(device, 0);
    lock_release(&lock);
    return released;
}

/* The program's calls. */

static struct device *device_of(CUmemoryPool pool)
{
    FOR_EACH_DEVICE (device)
        if (pool && retentions[device->ordinal].pool == pool)
            return device;
    return NULL;
}

/* cudaMemGetInfo counts what is retained as free, so adding these would count it twice. */
static bool shows_what_is_held(CUmemPool_attribute attribute)
{
    return attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT ||
           attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH;
}

CUresult retention_get_attribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    lock_take(&lock);
    struct device *device = device_of(pool);
    if (device && shows_what_is_held(attribute))
        lower_to(device, 0);
    CUresult result = DRIVER(cuMemPoolGetAttribute, pool, attribute, value);
    const struct retention *retention =
        device && value && result == CUDA_SUCCESS ? &retentions[device->ordinal] : NULL;
    if (retention && attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD && retention->threshold > 0)
        *(cuuint64_t *)value = 0;
    if (retention && attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH)
        *(cuuint64_t *)value = size_max(*(cuuint64_t *)value, retention->most_used);
    lock_release(&lock);
    return result;
}

CUresult retention_set_attribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    lock_take(&lock);
    struct device *device = device_of(pool);
    if (device && (shows_what_is_held(attribute) || attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD))
        lower_to(device, 0);
    CUresult result = DRIVER(cuMemPoolSetAttribute, pool, attribute, value);
    if (result == CUDA_SUCCESS && attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        stream_pools_note_own_threshold(pool);
    if (result == CUDA_SUCCESS && attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH && device)
        retentions[device->ordinal].most_used = 0;
    lock_release(&lock);
    return result;
}
