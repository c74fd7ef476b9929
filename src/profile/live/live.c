#include "profile/live/live.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/settings.h"
#include "profile/live/records.h"
#include "profile/live/watch.h"

/* Naming a tensor takes about 2 us. Past this pace that would be more than 0.2% of a job's time. */
#define NAMES_IN_A_BATCH 4096
#define LEAST_TIME_FOR_A_BATCH (4 * SECOND)
/* So that a holder's share of a full card is still right to within a few percent. */
#define LEAST_SAMPLES_OF_A_FULL_CARD 1024

atomic_uint watch_set;

static struct live_device *_Atomic devices[SETTINGS_MAX_DEVICES];
static atomic_bool pytorch_is_uncached;

static uint64_t sparse_interval_for(uint64_t capacity)
{
    uint64_t interval = SITES_BYTES_A_SAMPLE;
    while (2 * interval <= capacity / LEAST_SAMPLES_OF_A_FULL_CARD)
        interval *= 2;
    return interval;
}

void live_open(uint32_t device, uint64_t capacity)
{
    const char *uncached = getenv("PYTORCH_NO_CUDA_MEMORY_CACHING");
    struct live_device *made = calloc(1, sizeof *made);
    struct live_device *none = NULL;
    pytorch_is_uncached = uncached && strcmp(uncached, "1") == 0; /* as PyTorch reads it */
    if (made)
        *made = (struct live_device){.lock.rank = LOCK_LIVE,
                                     .sampling_interval = SITES_BYTES_A_SAMPLE,
                                     .sparse_interval = sparse_interval_for(capacity),
                                     .batch_began_at = clock_now()};
    if (!atomic_compare_exchange_strong(&devices[device], &none, made))
        free(made);
}

bool live_is_open(uint32_t device)
{
    return device < SETTINGS_MAX_DEVICES && devices[device];
}

struct live_device *live_lock_device(uint32_t device)
{
    struct live_device *live = device < SETTINGS_MAX_DEVICES ? devices[device] : NULL;
    if (live)
        spin_lock_take(&live->lock);
    return live;
}

/* Totals. */

static void note_levels(struct live_device *live)
{
    struct tensor_totals totals = totals_of(live);
    struct live_peaks *peaks = &live->peaks;
    uint64_t in_use = totals.live + live->in_blocks[SITE_BLOCKS] +
                      (live->has_reports ? 0 : live->in_blocks[SITE_TENSOR_CACHE]);
    if (totals.live > peaks->tensors) {
        peaks->tensors = totals.live;
        peaks->cached = tensor_totals_cached(totals);
    }
    peaks->reserved = size_max(peaks->reserved, totals.reserved);
    live->interval.most = size_max(live->interval.most, totals.live);
    live->interval.most_reserved = size_max(live->interval.most_reserved, totals.reserved);
    live->totals_have_changed = totals.are_seen;
    swings_note(&live->swings, totals.live);
    if (LIKELY(in_use <= peaks->in_use))
        return;
    peaks->in_use = in_use;
    peaks->time = clock_now();
    live->small_bytes_at_peak = small_bytes_of(live);
    holder_table_mark_peak(&live->sites.table);
}

static struct tensor_span take_span(struct live_device *live, enum totals_span span)
{
    struct tensor_span interval = live->interval;
    struct tensor_span run = {live->run.count + interval.count, live->run.bytes + interval.bytes,
                              live->peaks.tensors, live->peaks.reserved};
    if (span == TOTALS_OF_RUN)
        return run;
    live->run = run;
    live->interval = (struct tensor_span){0};
    live->totals_have_changed = false;
    return interval;
}

bool live_totals(uint32_t device, enum totals_span span, struct event *event)
{
    struct live_device *live = live_lock_device(device);
    if (!live)
        return false;
    struct tensor_totals totals = totals_of(live);
    bool is_made =
        totals.are_seen && (span != TOTALS_OF_INTERVAL_IF_CHANGED || live->totals_have_changed);
    struct tensor_span taken = take_span(live, span);
    spin_lock_release(&live->lock);
    *event = (struct event){.type = EVENT_TENSORS,
                            .device = device,
                            .size = taken.bytes,
                            .in_blocks = totals.in_blocks};
    event->count = taken.count;
    event->allocated = totals.live;
    event->reserved = totals.reserved;
    event->most = size_max(taken.most, totals.live);
    event->most_reserved = size_max(taken.most_reserved, totals.reserved);
    return is_made;
}

struct live_peaks live_peaks_of(uint32_t device)
{
    struct live_device *live = live_lock_device(device);
    if (!live)
        return (struct live_peaks){0};
    struct live_peaks peaks = live->peaks;
    spin_lock_release(&live->lock);
    return peaks;
}

bool live_is_unlocked(uint32_t device)
{
    struct live_device *live = devices[device];
    if (live && !spin_lock_take_within_a_second(&live->lock))
        return false;
    if (live)
        spin_lock_release(&live->lock);
    return true;
}

/* Blocks. */

bool live_is_tensor_block(enum event_kind kind, const struct call_site *call)
{
    return call->is_pytorchs && (kind == KIND_ASYNC || pytorch_is_uncached);
}

bool live_expects_reports(uint32_t device)
{
    struct live_device *live = live_lock_device(device);
    if (!live)
        return false;
    bool expects = live->has_reports || live->in_blocks[SITE_TENSOR_CACHE] == 0;
    spin_lock_release(&live->lock);
    return expects;
}

enum framework live_cache_of(enum event_kind kind, const struct call_site *call)
{
    if (call->is_pytorchs)
        return live_is_tensor_block(kind, call) ? FRAMEWORK_NONE : FRAMEWORK_PYTORCH;
    bool has_other_allocator = framework_table[call->framework].tensor_allocator[0];
    return kind == KIND_DEVICE && !has_other_allocator ? call->framework : FRAMEWORK_NONE;
}

unsigned live_caches(uint32_t device)
{
    struct live_device *live = live_lock_device(device);
    if (!live)
        return 0;
    unsigned set = 0;
    for (enum framework framework = 0; framework < FRAMEWORKS; framework++)
        set |= (unsigned)(framework_table[framework].flush && live->caches[framework].bytes > 0)
               << framework;
    if (live->has_reports && live->reserved <= live->allocated)
        set &= ~(1U << FRAMEWORK_PYTORCH);
    set |= (unsigned)live->has_stream_ordered_tensors << FRAMEWORK_PYTORCH;
    spin_lock_release(&live->lock);
    return set;
}

static void note_capture(struct live_device *live, enum framework framework)
{
    struct cache_blocks *cache = &live->caches[framework];
    cache->in_graphs = cache->bytes;
    cache->last_in_graph = live->blocks_added;
}

SLOW_PATH void live_note_capture(enum framework framework)
{
    for (uint32_t device = 0; device < SETTINGS_MAX_DEVICES; device++) {
        struct live_device *live = live_lock_device(device);
        if (!live)
            continue;
        note_capture(live, framework);
        spin_lock_release(&live->lock);
    }
}

unsigned live_caches_in_graphs(void)
{
    unsigned set = 0;
    for (uint32_t device = 0; device < SETTINGS_MAX_DEVICES; device++) {
        struct live_device *live = live_lock_device(device);
        if (!live)
            continue;
        for (enum framework framework = 0; framework < FRAMEWORKS; framework++)
            set |= (unsigned)(framework_table[framework].flush &&
                              live->caches[framework].in_graphs > 0)
                   << framework;
        spin_lock_release(&live->lock);
    }
    return set;
}

static void add_to_cache(struct live_device *live, const struct live_block *block)
{
    live->caches[block->cache].bytes += block->size;
    if (block->in_capture && !framework_table[block->cache].has_pools_for_graphs)
        note_capture(live, block->cache);
}

static void remove_from_cache(struct live_device *live, const struct live_block *block)
{
    struct cache_blocks *cache = &live->caches[block->cache];
    cache->bytes -= block->size;
    cache->in_graphs -= block->number <= cache->last_in_graph ? block->size : 0;
}

void live_add_block(const struct event *allocation, const struct call_site *call)
{
    struct live_device *live =
        allocation->kind == KIND_PINNED ? NULL : live_lock_device(allocation->device);
    if (!live)
        return;
    enum site_kind kind = site_kind_of(allocation->kind, call);
    struct live_site *site = sites_find(&live->sites, kind, call);
    struct live_block *block = site ? malloc(sizeof *block) : NULL;
    if (block) {
        *block = (struct live_block){.key = allocation->ptr,
                                     .number = ++live->blocks_added,
                                     .size = allocation->size,
                                     .site = site,
                                     .in_capture = allocation->in_capture,
                                     .cache = live_cache_of(allocation->kind, call)};
        tree_insert(&live->blocks[allocation->kind], BLOCKS_BY_KEY, &block->node);
        sites_add(&live->sites, site, (struct holder_amount){1, .bytes = block->size}, call->step);
        live->in_blocks[kind] += block->size;
        if (block->cache)
            add_to_cache(live, block);
        live->has_stream_ordered_tensors |= call->is_pytorchs && allocation->kind == KIND_ASYNC;
        live->interval.count += kind == SITE_TENSORS;
        if (kind == SITE_TENSOR_CACHE) {
            live->cache_kind = allocation->kind;
            live->reserved += block->size;
        }
        /* Otherwise the tensor that needs it is about to be reported, or its pages rolled back. */
        if (kind != SITE_TENSOR_CACHE || !live->has_reports)
            note_levels(live);
    }
    spin_lock_release(&live->lock);
}

void live_remove_block(const struct event *free_event)
{
    struct live_device *live = live_lock_device(free_event->device);
    if (!live)
        return;
    struct tree *tree = &live->blocks[free_event->kind];
    struct live_block *block = (struct live_block *)tree_ceiling(
        tree, BLOCKS_BY_KEY, (struct tree_key){free_event->ptr, 0});
    if (block && block->key == free_event->ptr) {
        enum site_kind kind = sites_kind_of(block->site);
        tree_remove(tree, BLOCKS_BY_KEY, &block->node);
        sites_remove(&live->sites, block->site, (struct holder_amount){1, .bytes = block->size});
        live->in_blocks[kind] -= block->size;
        if (block->cache)
            remove_from_cache(live, block);
        /* PyTorch reports nothing of empty_cache(). */
        if (kind == SITE_TENSOR_CACHE)
            live->reserved = size_max(size_left(live->reserved, block->size), live->allocated);
        live->totals_have_changed |= kind != SITE_BLOCKS;
        free(block);
    }
    spin_lock_release(&live->lock);
}

/* Tensors. */

_Static_assert(LEAST_LARGE_TENSOR >= SITES_BYTES_A_SAMPLE / 2,
               "a large tensor's free is looked up");

static bool is_exact(uint64_t size, uint64_t interval)
{
    return size >= interval / 2;
}

/*
 * Each live byte is equally likely to be sampled. The choice goes by the address, and any interval
 * names only tensors that the shortest would. So most frees need no look-up.
 */
static bool is_named(uint64_t address, uint64_t size, uint64_t interval)
{
    return is_exact(size, interval) || (hash_mix(hash_mix(address + size)) & (interval - 1)) < size;
}

bool live_names_tensor(const struct tensor_change *change)
{
    return is_named(change->address, (uint64_t)change->size,
                    devices[change->device]->sampling_interval);
}

/* It never goes back, since a site's samples could then rise as a leak's do. */
static void sample_sparsely_if_costly(struct live_device *live)
{
    if (++live->tensors_named % NAMES_IN_A_BATCH != 0)
        return;
    uint64_t now = clock_now();
    if (now - live->batch_began_at < LEAST_TIME_FOR_A_BATCH)
        live->sampling_interval = live->sparse_interval;
    live->batch_began_at = now;
}

static SLOW_PATH void add_tensor(struct live_device *live, const struct tensor_change *change,
                                 const struct call_site *call)
{
    struct live_tensor *tensor = malloc(sizeof *tensor);
    if (!tensor)
        return;
    *tensor = (struct live_tensor){change->address, .size = (uint64_t)change->size};
    HASH_ADD(hh, live->tensors, address, sizeof tensor->address, tensor);
    if (!HASH_WAS_ADDED(tensor)) {
        free(tensor);
        return;
    }
    hash_grow_by_count(tensor->hh.tbl);
    if (!call || !(tensor->site = sites_find(&live->sites, SITE_TENSORS, call)))
        return;
    tensor->is_exact = is_exact(tensor->size, live->sampling_interval);
    tensor->samples = (uint32_t)(live->sampling_interval / SITES_BYTES_A_SAMPLE);
    sites_add(&live->sites, tensor->site, amount_of(tensor), call->step);
    live->in_exact_tensors += amount_of(tensor).bytes;
    sample_sparsely_if_costly(live);
}

static SLOW_PATH void remove_tensor(struct live_device *live, uint64_t address)
{
    struct live_tensor *tensor;
    HASH_FIND(hh, live->tensors, &address, sizeof address, tensor);
    if (!tensor)
        return;
    HASH_DELETE(hh, live->tensors, tensor);
    if (tensor->site)
        sites_remove(&live->sites, tensor->site, amount_of(tensor));
    live->in_plugged_in_tensors -= tensor->is_plugged_in ? tensor->size : 0;
    live->in_exact_tensors -= amount_of(tensor).bytes;
    free(tensor);
}

bool live_note_tensor(const struct tensor_change *change, const struct call_site *call)
{
    struct live_device *live = live_lock_device(change->device);
    if (!live)
        return false;
    bool is_first = !live->has_reports;
    if (UNLIKELY(is_first)) {
        live->has_reports = true;
        live->peaks.in_use = 0; /* which took in the whole cache */
    }
    live->allocated = change->allocated;
    live->reserved = change->reserved;
    if (change->size < 0) {
        if (UNLIKELY(is_named(change->address, -(uint64_t)change->size, SITES_BYTES_A_SAMPLE)))
            remove_tensor(live, change->address);
    } else if (change->size > 0) {
        live->interval.count++;
        live->interval.bytes += (uint64_t)change->size;
    }
    if (UNLIKELY(call || change->size >= (int64_t)LEAST_LARGE_TENSOR))
        add_tensor(live, change, call);
    note_levels(live);
    spin_lock_release(&live->lock);
    return is_first;
}
