#include "pool/pool.h"

#include <stdlib.h>
#include <utlist.h>

enum {
    /* A looser fit can be within the budget where it joins a segment that is at risk already. */
    MOST_FITS_TRIED = 16
};

struct block *pool_block_at(struct pool *pool, uint64_t address)
{
    return block_map_find(&pool->blocks, address);
}

struct segment *pool_segment_around(const struct pool *pool, uint64_t address)
{
    struct segment *below = (struct segment *)tree_floor(&pool->segments, SEGMENTS_BY_ADDRESS,
                                                         (struct tree_key){address, 0});
    return below && address - below->address < below->size ? below : NULL;
}

static void index_occupant(struct block *block)
{
    tree_insert(&block->segment->occupants_by_address, OCCUPANTS_BY_ADDRESS, &block->node);
}

static void start_index(struct segment *segment)
{
    for (struct block *block = segment->lowest; block; block = block->higher)
        if (block_is_occupant(block))
            index_occupant(block);
    segment->indexed = true;
}

struct block *pool_block_around(struct segment *segment, uint64_t address)
{
    if (!segment->indexed)
        start_index(segment);
    struct block *below = (struct block *)tree_floor(
        &segment->occupants_by_address, OCCUPANTS_BY_ADDRESS, (struct tree_key){address, 0});
    return below && address - below->address < block_requested(below) ? below : NULL;
}

size_t pool_initial_free(const struct pool *pool)
{
    return free_index_largest(&pool->free_index, SEGMENT_INITIAL);
}

/* Occupants, and what follows from them: the cache and the risk of stranding. */

/* By its smallest occupant, if it has any. */
static void set_risk(struct usage *usage, struct segment *segment, const struct block *smallest)
{
    size_t risk = smallest ? segment_risk(segment->size, smallest->size) : 0;
    usage->at_risk += risk - segment->risk;
    segment->risk = risk;
}

static void update_risk(struct usage *usage, struct segment *segment)
{
    if (segment->kind == SEGMENT_LARGE)
        set_risk(usage, segment, (struct block *)segment->occupants_by_address.root);
}

static void enter_cache(struct pool *pool, struct segment *segment)
{
    if (segment->kind == SEGMENT_DEDICATED)
        DL_PREPEND(pool->cache, segment);
    else
        DL_APPEND(pool->cache, segment);
    segment->cached_since = 0;
    segment->cached_turn = pool->turns++;
    pool->usage->cached += segment->size;
}

static void leave_cache(struct pool *pool, struct segment *segment)
{
    DL_DELETE(pool->cache, segment);
    pool->usage->cached -= segment->size;
}

static void count_free_in_range(struct usage *usage, size_t rise)
{
    usage->cached += rise;
    usage->free_in_ranges += rise;
}

static bool is_free(const struct block *block)
{
    return block && block->state == BLOCK_FREE;
}

/* For a block that is about to be merged with its free neighbours. */
static SLOW_PATH void add_to_free_in_range(struct pool *pool, struct block *block)
{
    const struct block *first = is_free(block->lower) ? block->lower : block;
    const struct block *last = is_free(block->higher) ? block->higher : block;
    uint64_t end = last->address + last->size;
    count_free_in_range(pool->usage, block->size);
    block->unused_from = block->address + block->size;
    if (pool->may_have_free_handle || end - first->address < pool->smallest_handle)
        return;
    const struct segment *handle = (struct segment *)tree_ceiling(
        &pool->handles, SEGMENTS_BY_ADDRESS, (struct tree_key){first->address, 0});
    pool->may_have_free_handle = handle && handle->address + handle->size <= end;
}

static void add_occupant(struct pool *pool, struct block *block)
{
    struct segment *segment = block->segment;
    if (segment->occupants++ == 0)
        leave_cache(pool, segment);
    else if (UNLIKELY(block->kind == SEGMENT_MAPPED))
        count_free_in_range(pool->usage, -block->size);
    if (segment->indexed) {
        index_occupant(block);
        update_risk(pool->usage, segment);
    }
}

static void remove_occupant(struct pool *pool, struct block *block)
{
    struct segment *segment = block->segment;
    if (--segment->occupants == 0) {
        segment->occupants_by_address = (struct tree){0};
        set_risk(pool->usage, segment, NULL);
        enter_cache(pool, segment);
        return;
    }
    if (UNLIKELY(block->kind == SEGMENT_MAPPED))
        add_to_free_in_range(pool, block);
    if (segment->indexed) {
        tree_remove(&segment->occupants_by_address, OCCUPANTS_BY_ADDRESS, &block->node);
        update_risk(pool->usage, segment);
    }
}

/* Merging. */

static void absorb_higher(struct pool *pool, struct block *block)
{
    struct block *higher = block->higher;
    block->size += higher->size;
    block->unused_from = size_max(block->unused_from, higher->unused_from);
    block->higher = higher->higher;
    if (block->higher)
        block->higher->lower = block;
    block_slabs_recycle(&pool->slabs, higher);
}

/* Returns the free block that it has become part of. */
static struct block *make_free(struct pool *pool, struct block *block)
{
    block->state = BLOCK_FREE;
    if (is_free(block->higher)) {
        free_index_remove(&pool->free_index, block->higher);
        absorb_higher(pool, block);
    }
    if (is_free(block->lower)) {
        block = block->lower;
        free_index_remove(&pool->free_index, block);
        absorb_higher(pool, block);
    }
    free_index_add(&pool->free_index, block);
    return block;
}

static void free_retired_blocks(struct pool *pool, struct segment *segment)
{
    for (struct block *block = segment->lowest; block; block = block->higher)
        if (block->state == BLOCK_RETIRED)
            block = make_free(pool, block);
}

/* Allocation. */

static void make_live(struct usage *usage, struct block *block)
{
    block->state = BLOCK_LIVE;
    usage->live += block_requested(block);
    usage->rounding += block->rounding;
    if (UNLIKELY(usage->live > usage->recent_peak_live)) {
        usage->recent_peak_live = usage->live;
        usage->peak_live = size_max(usage->peak_live, usage->live);
    }
}

static void split(struct pool *pool, struct block *block, size_t size, struct block *rest)
{
    rest->address = block->address + size;
    rest->size = block->size - size;
    rest->state = BLOCK_FREE;
    rest->unused_from = block->unused_from;
    rest->kind = block->kind;
    rest->segment = block->segment;
    rest->size_class = size_class_of(rest);
    rest->lower = block;
    rest->higher = block->higher;
    if (rest->higher)
        rest->higher->lower = rest;
    block->higher = rest;
    block->size = size;
    free_index_add(&pool->free_index, rest);
}

/* The step that needs host memory comes first, so that a failure changes nothing. */
static struct block *carve(struct pool *pool, struct block *block, size_t request)
{
    if (!block)
        return NULL;
    size_t size = ((request - 1) | (block_alignment(block) - 1)) + 1; /* it fits, so no overflow */
    struct block *rest = NULL;
    if (block->size > size && !(rest = block_slabs_take(&pool->slabs)))
        return NULL;

    block_map_add(&pool->blocks, block);
    free_index_remove(&pool->free_index, block);
    if (rest)
        split(pool, block, size, rest);
    block->rounding = (uint32_t)(block->size - request);
    block->exported = block->sync_memops = false;
    block->in_bounds_cache = 0;
    block->buffer_id = 0;
    add_occupant(pool, block);
    make_live(pool->usage, block);
    return block;
}

static struct block *best_fit(const struct pool *pool, unsigned size_class, size_t request)
{
    return free_index_best_fit(&pool->free_index, size_class, request);
}

static struct block *tighter(struct block *a, struct block *b)
{
    return !a || (b && b->size < a->size) ? b : a;
}

static bool within_budget(const struct pool *pool, const struct segment *segment, size_t request)
{
    size_t risk = segment_risk(segment->size, request);
    return risk <= segment->risk || risk - segment->risk <= usage_budget_left(pool->usage);
}

static struct block *segment_of_exactly(const struct pool *pool, size_t size)
{
    struct block *fit = best_fit(pool, SEGMENT_LARGE, size);
    while (fit && fit->size == size && (fit->lower || fit->higher))
        fit = free_index_next(&pool->free_index, fit);
    return fit && fit->size == size ? fit : NULL;
}

static struct block *best_fit_within_budget(const struct pool *pool, size_t request)
{
    struct block *fit = best_fit(pool, SEGMENT_LARGE, request);
    for (int tried = 1; fit && !within_budget(pool, fit->segment, request); tried++)
        fit = tried < MOST_FITS_TRIED ? free_index_next(&pool->free_index, fit) : NULL;
    return fit;
}

struct block *pool_take(struct pool *pool, size_t request)
{
    struct block *fit = request <= DRIVER_PAGE ? best_fit(pool, SEGMENT_SMALL, request) : NULL;
    if (!fit && request > SMALL_REQUEST_MAX) {
        fit = pool_isolates(pool, request) ? segment_of_exactly(pool, request)
                                           : tighter(best_fit(pool, SEGMENT_INITIAL, request),
                                                     best_fit_within_budget(pool, request));
        pool->usage->reused.noted |= usage_size_bit(fit ? fit->segment->size : request);
    }
    if (!fit && request > DRIVER_PAGE && usage_maps(pool->usage))
        fit = best_fit(pool, SEGMENT_MAPPED, request);
    return carve(pool, fit, request);
}

struct block *pool_take_whole(struct pool *pool, size_t size)
{
    const struct block *whole = segment_of_exactly(pool, size);
    return whole ? pool_take_from(pool, whole->segment, size) : NULL;
}

static struct block *best_fit_anywhere(const struct pool *pool, size_t request)
{
    struct block *fit = NULL;
    for (unsigned kind = 0; kind < SEGMENT_DEDICATED; kind++)
        fit = tighter(fit, best_fit(pool, kind, request));
    return fit ? fit : best_fit(pool, CLASS_UNEXPORTABLE, request);
}

struct block *pool_take_anywhere(struct pool *pool, size_t request)
{
    struct block *fit = best_fit_anywhere(pool, request);
    if (!pool->may_have_retired_blocks)
        return carve(pool, fit, request);
    for (struct tree_node *node = tree_first(&pool->segments, SEGMENTS_BY_ADDRESS); node && !fit;
         node = tree_next(&pool->segments, SEGMENTS_BY_ADDRESS, node)) {
        struct segment *segment = (struct segment *)node;
        if (segment->exported && !segment->keeps_retired && segment->size >= request) {
            free_retired_blocks(pool, segment);
            fit = best_fit_anywhere(pool, request);
        }
    }
    return carve(pool, fit, request);
}

struct block *pool_take_from(struct pool *pool, struct segment *segment, size_t request)
{
    pool->usage->reused.noted |= usage_size_bit(segment->size);
    return carve(pool, segment->lowest, request);
}

struct segment *pool_add_segment(struct pool *pool, uint64_t address, size_t size,
                                 enum segment_kind kind)
{
    struct segment *segment = malloc(sizeof *segment);
    struct block *block = segment ? block_slabs_take(&pool->slabs) : NULL;
    if (!block) {
        free(segment);
        return NULL;
    }
    *segment = (struct segment){.address = address,
                                .size = size,
                                .kind = kind,
                                .indexed = kind == SEGMENT_LARGE,
                                .lowest = block};
    *block = (struct block){.address = address, .size = size, .kind = kind, .segment = segment};
    block->size_class = size_class_of(block);
    tree_insert(&pool->segments, SEGMENTS_BY_ADDRESS, &segment->node);
    free_index_add(&pool->free_index, block);
    enter_cache(pool, segment);

    struct usage *usage = pool->usage;
    usage->held += size;
    usage->peak_held = size_max(usage->peak_held, usage->held);
    if (kind == SEGMENT_LARGE)
        usage_note_wanted(usage, size);
    if (kind == SEGMENT_INITIAL)
        usage->initial_segment = segment;
    return segment;
}

/* Holes. */

bool pool_split_at(struct pool *pool, struct block *block, uint64_t address)
{
    if (address <= block->address || address >= block->address + block->size)
        return true;
    struct block *rest = block_slabs_take(&pool->slabs);
    if (!rest)
        return false;
    if (is_free(block))
        free_index_remove(&pool->free_index, block);
    split(pool, block, address - block->address, rest);
    if (is_free(block))
        free_index_add(&pool->free_index, block);
    else
        free_index_remove(&pool->free_index, rest);
    rest->state = block->state;
    return true;
}

struct block *pool_set_backed(struct pool *pool, struct block *block, bool is_backed)
{
    struct usage *usage = pool->usage;
    usage->held += is_backed ? block->size : -block->size;
    usage->peak_held = size_max(usage->peak_held, usage->held);
    if (is_backed) {
        add_to_free_in_range(pool, block);
        return make_free(pool, block);
    }
    count_free_in_range(usage, -block->size);
    free_index_remove(&pool->free_index, block);
    block->state = BLOCK_HOLE;
    return block;
}

/* Freeing. */

/* The caller now waits for the device, which is time enough to fetch what the free will change. */
static void prefetch_surroundings(const struct block *block)
{
    prefetch(&block->segment->kind);
    prefetch(&block->segment->occupants);
    block_prefetch(block->lower);
    block_prefetch(block->higher);
}

void pool_begin_free(struct pool *pool, struct block *block)
{
    prefetch_surroundings(block);
    block->state = BLOCK_PENDING;
    pool->usage->live -= block_requested(block);
    pool->usage->rounding -= block->rounding;
    pool->usage->pending += block->size;
}

void pool_cancel_free(struct pool *pool, struct block *block)
{
    pool->usage->pending -= block->size;
    make_live(pool->usage, block);
}

/* An importer tells new memory from old by the segment, so an exported one serves no further. */
static SLOW_PATH void dedicate_emptied(struct pool *pool, struct segment *segment)
{
    free_retired_blocks(pool, segment);
    leave_cache(pool, segment);
    free_index_remove(&pool->free_index, segment->lowest);
    segment->kind = segment->lowest->kind = SEGMENT_DEDICATED;
    segment->lowest->size_class = size_class_of(segment->lowest);
    free_index_add(&pool->free_index, segment->lowest);
    enter_cache(pool, segment);
    if (pool->usage->initial_segment == segment)
        pool->usage->initial_segment = NULL;
}

void pool_finish_free(struct pool *pool, struct block *block)
{
    struct segment *segment = block->segment;
    pool->usage->pending -= block->size;
    block_map_remove(&pool->blocks, block);
    remove_occupant(pool, block);

    /* Within a shared page the driver itself reuses exported ranges. */
    if (block->exported && (segment->kind != SEGMENT_SMALL || segment->keeps_retired)) {
        block->state = BLOCK_RETIRED;
        pool->may_have_retired_blocks = true;
    } else {
        make_free(pool, block);
    }
    if (segment->exported && segment->occupants == 0)
        dedicate_emptied(pool, segment);
}

void pool_mark_exported(struct block *block)
{
    block->exported = block->segment->exported = true;
}

void pool_retire(struct block *block)
{
    pool_mark_exported(block);
    block->segment->keeps_retired = true;
}

void pool_mark_forked(struct pool *pool)
{
    for (struct tree_node *node = tree_first(&pool->segments, SEGMENTS_BY_ADDRESS); node;
         node = tree_next(&pool->segments, SEGMENTS_BY_ADDRESS, node)) {
        for (struct block *block = ((struct segment *)node)->lowest; block; block = block->higher)
            if (block_is_occupant(block))
                pool_retire(block);
    }
}

/* Release. */

void pool_evict(struct pool *pool, struct segment *segment)
{
    struct usage *usage = pool->usage;
    tree_remove(&pool->segments, SEGMENTS_BY_ADDRESS, &segment->node);
    free_index_remove(&pool->free_index, segment->lowest);
    block_slabs_recycle(&pool->slabs, segment->lowest);
    leave_cache(pool, segment);
    segment->next = NULL;
    usage->held -= segment->size;
    usage->releasing += segment->size;
    if (segment->kind == SEGMENT_LARGE)
        usage_note_given_back(usage, segment->size);
    if (usage->initial_segment == segment)
        usage->initial_segment = NULL;
}

struct segment *pool_evict_all(struct pool *pool)
{
    struct segment *evicted = NULL;
    while (pool->cache) {
        struct segment *segment = pool->cache;
        pool_evict(pool, segment);
        LL_PREPEND(evicted, segment);
    }
    return evicted;
}

size_t pool_released(struct usage *usage, struct segment *segments)
{
    size_t bytes = 0;
    for (struct segment *next; segments; segments = next) {
        next = segments->next;
        bytes += segments->size;
        free(segments);
    }
    usage->releasing -= bytes;
    return bytes;
}

/* The pool's own life. */

bool pool_init(struct pool *pool, struct usage *usage)
{
    *pool = (struct pool){.usage = usage};
    if (!block_map_init(&pool->blocks)) {
        *pool = (struct pool){0};
        return false;
    }
    LL_PREPEND(usage->pools, pool);
    return true;
}

static void forget_range(struct pool *pool)
{
    struct segment *range = pool->range;
    for (struct block *block = range->lowest, *next; block; block = next) {
        next = block->higher;
        if (block->state == BLOCK_LIVE)
            pool_begin_free(pool, block);
        if (is_free(block))
            pool_set_backed(pool, block, false);
        if (block->state == BLOCK_PENDING) {
            pool->usage->pending -= block->size;
            pool->usage->held -= block->size;
            block_map_remove(&pool->blocks, block);
        }
    }
    for (struct tree_node *handle; (handle = pool->handles.root); free(handle))
        tree_remove(&pool->handles, SEGMENTS_BY_ADDRESS, handle);
    tree_remove(&pool->segments, SEGMENTS_BY_ADDRESS, &range->node);
    free(range);
    pool->range = NULL;
    pool->holes = (struct tree){0};
}

static void free_occupants(struct pool *pool, struct segment *segment)
{
    free_retired_blocks(pool, segment);
    while (segment->occupants > 0) {
        struct block *block = is_free(segment->lowest) ? segment->lowest->higher : segment->lowest;
        if (block->state == BLOCK_LIVE)
            pool_begin_free(pool, block);
        block->exported = false; /* so that it merges, and the next occupant follows it */
        pool_finish_free(pool, block);
    }
}

void pool_forget(struct pool *pool)
{
    struct usage *usage = pool->usage;
    const struct segment *initial = usage->initial_segment;
    if (pool->range)
        forget_range(pool);
    for (struct tree_node *node = tree_first(&pool->segments, SEGMENTS_BY_ADDRESS); node;
         node = tree_next(&pool->segments, SEGMENTS_BY_ADDRESS, node))
        free_occupants(pool, (struct segment *)node);
    pool_released(usage, pool_evict_all(pool));
    /* A context that starts afresh gets its initial segment afresh. */
    if (initial && !usage->initial_segment)
        usage->initial_due = true;
    block_slabs_clear(&pool->slabs);
}

void pool_destroy(struct pool *pool)
{
    pool_forget(pool);
    block_map_destroy(&pool->blocks);
    LL_DELETE(pool->usage->pools, pool);
}
