#include "profile/live/live.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/settings.h"
#include "base/spin_lock.h"
#include "base/tree.h"
#include "pool/segment.h"
#include "profile/live/trend.h"
#include "profile/live/watch.h"

struct live_block {
    struct tree_node node;
    uint64_t key;
    uint64_t number; /* in the order of allocation */
    uint64_t size;
    struct live_site *site;
    bool in_capture;
    enum framework cache; /* see live_cache_of */
    uint64_t in_tensors;  /* only while a snapshot is taken */
};

/* One that is exact, or was sampled. */
struct live_tensor {
    uint64_t address;
    UT_hash_handle hh;
    uint64_t size;
    struct live_site *site;
};

struct live_device {
    struct spin_lock lock;
    struct sites sites;
    struct tree blocks[KINDS];
    uint64_t blocks_added;
    uint64_t in_blocks[SITE_BLOCKS + 1]; /* bytes, by their sites' kind */
    struct cache_blocks {
        uint64_t bytes;
        uint64_t in_graphs;     /* of those bytes, in blocks that a graph may refer to */
        uint64_t last_in_graph; /* the number of the newest such block */
    } caches[FRAMEWORKS];
    bool has_stream_ordered_tensors;

    struct live_tensor *tensors;
    uint64_t in_exact_tensors;
    uint64_t in_plugged_in_tensors; /* which are looked for at a failure, and then have no site */
    bool has_reports; /* without PyTorch's, tensors are seen only if each is a block */
    enum event_kind cache_kind;
    uint64_t allocated;
    uint64_t reserved;
    struct tensor_span {
        uint64_t count;
        uint64_t bytes;
        uint64_t most;
        uint64_t most_reserved;
    } run, interval;
    bool totals_have_changed;
    struct swings swings;

    struct live_peaks peaks;
    uint64_t small_bytes_at_peak;
};

atomic_uint watch_set;

static struct live_device *_Atomic devices[SETTINGS_MAX_DEVICES];
static atomic_bool pytorch_is_uncached;

void live_open(uint32_t device)
{
    const char *uncached = getenv("PYTORCH_NO_CUDA_MEMORY_CACHING");
    struct live_device *made = calloc(1, sizeof *made);
    struct live_device *none = NULL;
    pytorch_is_uncached = uncached && strcmp(uncached, "1") == 0; /* as PyTorch reads it */
    if (made)
        *made = (struct live_device){.lock.rank = LOCK_LIVE};
    if (!atomic_compare_exchange_strong(&devices[device], &none, made))
        free(made);
}

bool live_is_open(uint32_t device)
{
    return device < SETTINGS_MAX_DEVICES && devices[device];
}

/* NULL, with no lock, where it is not open. */
static struct live_device *lock_device(uint32_t device)
{
    struct live_device *live = device < SETTINGS_MAX_DEVICES ? devices[device] : NULL;
    if (live)
        spin_lock_take(&live->lock);
    return live;
}

/* Totals. */

static struct tensor_totals totals_of(const struct live_device *live)
{
    if (live->has_reports)
        return (struct tensor_totals){true, live->allocated, .reserved = live->reserved};
    uint64_t bytes = live->in_blocks[SITE_TENSORS];
    return (struct tensor_totals){live->peaks.tensors + bytes > 0, bytes, bytes, .in_blocks = true};
}

static uint64_t small_bytes_of(const struct live_device *live)
{
    return size_left(live->allocated, live->in_exact_tensors);
}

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
    if (in_use <= peaks->in_use)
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
    struct live_device *live = lock_device(device);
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
    struct live_device *live = lock_device(device);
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

static struct tree_key block_key(const struct tree_node *node)
{
    const struct live_block *block = (const struct live_block *)node;
    return (struct tree_key){block->key, block->number};
}

#define BLOCKS_BY_KEY ((struct tree_order){.key = block_key})

bool live_is_tensor_block(enum event_kind kind, const struct call_site *call)
{
    return call->is_pytorchs && (kind == KIND_ASYNC || pytorch_is_uncached);
}

bool live_expects_reports(uint32_t device)
{
    struct live_device *live = lock_device(device);
    if (!live)
        return false;
    bool expects = live->has_reports || live->in_blocks[SITE_TENSOR_CACHE] == 0;
    spin_lock_release(&live->lock);
    return expects;
}

static enum site_kind site_kind_of(enum event_kind kind, const struct call_site *call)
{
    if (!call->is_pytorchs)
        return SITE_BLOCKS;
    return live_is_tensor_block(kind, call) ? SITE_TENSORS : SITE_TENSOR_CACHE;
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
    struct live_device *live = lock_device(device);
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

void live_note_capture(enum framework framework)
{
    for (uint32_t device = 0; device < SETTINGS_MAX_DEVICES; device++) {
        struct live_device *live = lock_device(device);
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
        struct live_device *live = lock_device(device);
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
        allocation->kind == KIND_PINNED ? NULL : lock_device(allocation->device);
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
    struct live_device *live = lock_device(free_event->device);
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

static struct holder_amount amount_of(const struct live_tensor *tensor)
{
    return tensor->size >= LIVE_LEAST_EXACT_TENSOR
               ? (struct holder_amount){1, .bytes = tensor->size}
               : (struct holder_amount){.samples = 1};
}

static void add_tensor(struct live_device *live, const struct tensor_change *change,
                       const struct call_site *call)
{
    struct live_site *site = sites_find(&live->sites, SITE_TENSORS, call);
    struct live_tensor *tensor = site ? malloc(sizeof *tensor) : NULL;
    if (!tensor)
        return;
    *tensor = (struct live_tensor){change->address, .size = (uint64_t)change->size, .site = site};
    HASH_ADD(hh, live->tensors, address, sizeof tensor->address, tensor);
    if (!HASH_WAS_ADDED(tensor)) {
        free(tensor);
        return;
    }
    hash_grow_by_count(tensor->hh.tbl);
    sites_add(&live->sites, site, amount_of(tensor), call->step);
    live->in_exact_tensors += amount_of(tensor).bytes;
}

static void remove_tensor(struct live_device *live, uint64_t address)
{
    struct live_tensor *tensor;
    HASH_FIND(hh, live->tensors, &address, sizeof address, tensor);
    if (!tensor)
        return;
    HASH_DELETE(hh, live->tensors, tensor);
    if (tensor->site)
        sites_remove(&live->sites, tensor->site, amount_of(tensor));
    else
        live->in_plugged_in_tensors -= tensor->size;
    live->in_exact_tensors -= amount_of(tensor).bytes;
    free(tensor);
}

bool live_note_tensor(const struct tensor_change *change, const struct call_site *call)
{
    struct live_device *live = lock_device(change->device);
    if (!live)
        return false;
    bool is_first = !live->has_reports;
    if (is_first) {
        live->has_reports = true;
        live->peaks.in_use = 0; /* which took in the whole cache */
    }
    live->allocated = change->allocated;
    live->reserved = change->reserved;
    if (change->size < 0) {
        remove_tensor(live, change->address);
    } else if (change->size > 0) {
        live->interval.count++;
        live->interval.bytes += (uint64_t)change->size;
    }
    if (call)
        add_tensor(live, change, call);
    note_levels(live);
    spin_lock_release(&live->lock);
    return is_first;
}

/* Snapshots. */

#define FOR_EACH_BLOCK(block, tree)                                                          \
    for (struct live_block * (block) = (struct live_block *)tree_first(tree, BLOCKS_BY_KEY); \
         (block); (block) = (struct live_block *)tree_next(tree, BLOCKS_BY_KEY, &(block)->node))

static struct live_block *block_around(const struct live_device *live, uint64_t address)
{
    struct live_block *block = (struct live_block *)tree_floor(
        &live->blocks[KIND_DEVICE], BLOCKS_BY_KEY, (struct tree_key){address, UINT64_MAX});
    return block && address - block->key < block->size ? block : NULL;
}

/*
 * PyTorch also reports tensors that a plugged-in allocator serves. Their memory counts for that
 * allocator's library, which may have given it back for a while, as an engine that sleeps does.
 */
static void forget_plugged_in_tensors(struct live_device *live)
{
    if (live->cache_kind != KIND_DEVICE || live->reserved <= live->in_blocks[SITE_TENSOR_CACHE])
        return;
    for (struct live_tensor *tensor = live->tensors; tensor; tensor = tensor->hh.next) {
        const struct live_block *block = block_around(live, tensor->address);
        if (!tensor->site || (block && sites_kind_of(block->site) == SITE_TENSOR_CACHE))
            continue;
        sites_remove(&live->sites, tensor->site, amount_of(tensor));
        tensor->site = NULL;
        live->in_plugged_in_tensors += tensor->size;
    }
}

/*
 * PyTorch keeps small tensors to segments of one page, so a larger one has only exact tensors.
 * Gives the free bytes in those that have any.
 */
static uint64_t divide_cache(struct live_device *live, struct tensor_totals *totals)
{
    const struct tree *segments = &live->blocks[KIND_DEVICE];
    uint64_t in_gaps = 0;
    FOR_EACH_BLOCK (block, segments)
        block->in_tensors = 0;
    for (const struct live_tensor *tensor = live->tensors; tensor; tensor = tensor->hh.next) {
        struct live_block *block = block_around(live, tensor->address);
        if (block)
            block->in_tensors += tensor->size;
    }
    FOR_EACH_BLOCK (block, segments) {
        if (sites_kind_of(block->site) != SITE_TENSOR_CACHE || block->size <= DRIVER_PAGE)
            continue;
        if (block->in_capture)
            totals->in_graphs += size_left(block->size, block->in_tensors);
        else if (block->in_tensors == 0)
            totals->idle += block->size;
        else
            in_gaps += size_left(block->size, block->in_tensors);
    }
    /* Expandable segments give back any free page. */
    if (live->cache_kind != KIND_MAPPED)
        return in_gaps;
    FOR_EACH_BLOCK (block, &live->blocks[KIND_MAPPED])
        totals->in_graphs += block->in_capture ? block->size : 0;
    totals->in_graphs = size_min(totals->in_graphs, tensor_totals_cached(*totals));
    totals->idle = tensor_totals_cached(*totals) - totals->in_graphs;
    return 0;
}

uint64_t live_most_releasable(uint32_t device)
{
    struct live_device *live = lock_device(device);
    if (!live)
        return UINT64_MAX;
    uint64_t bytes = UINT64_MAX;
    struct tensor_totals totals = totals_of(live);
    if (live->has_reports)
        bytes = size_left(tensor_totals_cached(totals), divide_cache(live, &totals));
    spin_lock_release(&live->lock);
    return bytes;
}

/* So that no allocation waits while they are ranked. */
static struct site_shares copy_sites_unlock(struct live_device *live, bool at_peak)
{
    struct site_query query = {at_peak, live->has_reports,
                               at_peak ? live->small_bytes_at_peak : small_bytes_of(live)};
    struct site_shares shares = sites_copy(&live->sites, query);
    spin_lock_release(&live->lock);
    return shares;
}

static void rank_sites_unlock(struct live_device *live, bool at_peak, struct snapshot *snapshot)
{
    struct site_shares shares = copy_sites_unlock(live, at_peak);
    largest_rank(&shares, snapshot);
    free(shares.of);
}

void live_snapshot_failure(const struct event *oom, const struct call_site *call,
                           struct snapshot *snapshot)
{
    struct live_device *live = oom->kind == KIND_PINNED ? NULL : lock_device(oom->device);
    if (!live)
        return;
    snapshot->tensors = totals_of(live);
    forget_plugged_in_tensors(live);
    if (live->in_plugged_in_tensors > 0) {
        snapshot->tensors.live = size_left(live->allocated, live->in_plugged_in_tensors);
        snapshot->tensors.plugged_in = live->in_plugged_in_tensors;
        snapshot->tensors.reserved = live->in_blocks[SITE_TENSOR_CACHE];
    }
    snapshot->tensors.swings = swings_count(&live->swings, snapshot->tensors.live);
    if (live->has_reports)
        divide_cache(live, &snapshot->tensors);
    sites_name_asker(&live->sites, site_kind_of(oom->kind, call), call, snapshot);
    rank_sites_unlock(live, false, snapshot);
}

void live_snapshot_peak(uint32_t device, struct snapshot *snapshot)
{
    struct live_device *live = lock_device(device);
    if (!live)
        return;
    snapshot->tensors = totals_of(live);
    rank_sites_unlock(live, true, snapshot);
}

const char *live_keep_text(uint32_t device, const char *text)
{
    struct live_device *live = lock_device(device);
    if (!live)
        return NULL;
    const char *kept = sites_keep_text(&live->sites, text);
    spin_lock_release(&live->lock);
    return kept;
}

size_t live_list_sites(uint32_t device, bool at_peak, struct rank *rows, size_t most)
{
    struct live_device *live = lock_device(device);
    if (!live)
        return 0;
    struct site_shares shares = copy_sites_unlock(live, at_peak);
    size_t count = largest_list(&shares, rows, most);
    free(shares.of);
    return count;
}
