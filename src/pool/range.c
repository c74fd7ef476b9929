#include "pool/range.h"

#include <stdlib.h>
#include <utlist.h>

static uint64_t end_of(const struct block *block)
{
    return block->address + block->size;
}

static size_t size_if_free(const struct block *block)
{
    return block && block->state == BLOCK_FREE ? block->size : 0;
}

/* At or after `from`. */
static struct block *block_around(struct block *from, uint64_t address)
{
    while (end_of(from) <= address)
        from = from->higher;
    return from;
}

bool range_open(struct pool *pool, struct range_part range)
{
    struct segment *segment = malloc(sizeof *segment);
    struct block *hole = segment ? block_slabs_take(&pool->slabs) : NULL;
    if (!hole) {
        free(segment);
        return false;
    }
    *segment = (struct segment){.address = range.address,
                                .size = range.size,
                                .kind = SEGMENT_MAPPED,
                                .lowest = hole,
                                .occupants = 1};
    *hole = (struct block){.address = range.address,
                           .size = range.size,
                           .segment = segment,
                           .state = BLOCK_HOLE,
                           .kind = SEGMENT_MAPPED,
                           .size_class = SEGMENT_MAPPED};
    tree_insert(&pool->segments, SEGMENTS_BY_ADDRESS, &segment->node);
    pool->range = segment;
    return true;
}

/* Growth. */

/* Not as they are made, so that a cut can be undone without a new record. */
static void join_holes(struct pool *pool, struct block *hole)
{
    for (struct block *next; (next = hole->higher) && next->state == BLOCK_HOLE;) {
        hole->size += next->size;
        hole->higher = next->higher;
        if (hole->higher)
            hole->higher->lower = hole;
        block_slabs_recycle(&pool->slabs, next);
    }
}

/* From the hole's start, or up to its end; whichever takes less. */
static struct range_part place_in(const struct block *hole, size_t pages, size_t at_least,
                                  size_t *least)
{
    size_t below = size_if_free(hole->lower);
    size_t above = size_if_free(hole->higher);
    *least = size_min(size_max(size_left(pages, size_max(below, above)), DRIVER_PAGE), hole->size);
    /* Whole steps, so that a large request leaves no small handle at its end. */
    size_t step = size_max(at_least, DRIVER_PAGE);
    size_t size = size_min((*least + step - 1) / step * step, hole->size);
    if (below + hole->size + above < pages)
        *least = SIZE_MAX;
    return (struct range_part){below >= above ? hole->address : end_of(hole) - size, size};
}

struct range_part range_place(struct pool *pool, size_t request, size_t at_least)
{
    struct range_part best = {0};
    size_t fewest = SIZE_MAX;
    for (struct block *hole = pool->range->lowest; hole; hole = hole->higher) {
        if (hole->state != BLOCK_HOLE)
            continue;
        size_t least;
        join_holes(pool, hole);
        struct range_part part =
            place_in(hole, size_round_up(request, DRIVER_PAGE), at_least, &least);
        best = least < fewest ? part : best;
        fewest = size_min(fewest, least);
    }
    return best;
}

void range_free_records(struct range_handle *list)
{
    struct range_handle *handle;
    struct range_handle *next;
    LL_FOREACH_SAFE (list, handle, next)
        free(handle);
}

/* Where the host has no memory, it frees the whole list. */
static bool prepend(struct range_handle **list, uint64_t address, size_t size)
{
    struct range_handle *made = malloc(sizeof *made);
    if (made)
        *made = (struct range_handle){.address = address, .size = size, .next = *list};
    else
        range_free_records(*list);
    return (*list = made);
}

struct range_handle *range_divide(struct range_part part, size_t largest)
{
    struct range_handle *list = NULL;
    for (size_t left = part.size; left > 0;) {
        size_t size = (left - 1) % largest + 1;
        left -= size;
        if (!prepend(&list, part.address + left, size))
            break;
    }
    return list;
}

static void insert_all(struct pool *pool, struct range_handle *list)
{
    for (; list; list = list->next)
        tree_insert(&pool->handles, HANDLES_BY_ADDRESS, &list->node);
}

/* The part of a block, free or a hole, that lies in a range, as a block of its own. May be NULL. */
static struct block *isolate(struct pool *pool, struct block *block, uint64_t start, uint64_t end)
{
    /* Two free blocks may not lie side by side, so neither split may fail after the other. */
    struct block *spares[] = {block_slabs_take(&pool->slabs), block_slabs_take(&pool->slabs)};
    for (size_t i = 0; i < 2; i++)
        if (spares[i])
            block_slabs_recycle(&pool->slabs, spares[i]);
    if (!spares[0] || !spares[1])
        return NULL;
    pool_split_at(pool, block, end);
    pool_split_at(pool, block, start);
    return start > block->address ? block->higher : block;
}

bool range_add(struct pool *pool, struct range_handle *list)
{
    uint64_t end = list->address + list->size;
    for (const struct range_handle *handle = list->next; handle; handle = handle->next)
        end += handle->size;
    struct block *hole =
        isolate(pool, block_around(pool->range->lowest, list->address), list->address, end);
    if (!hole)
        return false;
    pool_set_backed(pool, hole, true);
    insert_all(pool, list);
    return true;
}

/* Release. */

static bool is_wholly_in(const struct range_handle *handle, const struct block *block)
{
    return block->state == BLOCK_FREE && handle->address + handle->size <= end_of(block);
}

void range_age(struct pool *pool, uint64_t now)
{
    if (!pool->range)
        return;
    struct block *block = pool->range->lowest;
    FOR_EACH_HANDLE (handle, pool) {
        block = block_around(block, handle->address);
        bool is_free = is_wholly_in(handle, block);
        if (!is_free || !handle->free_since || handle->address < block->unused_from)
            handle->free_since = is_free ? now : 0;
    }
    for (block = pool->range->lowest; block; block = block->higher)
        if (block->state == BLOCK_FREE)
            block->unused_from = block->address;
}

static bool is_surplus(const struct usage *usage, const struct range_handle *handle,
                       const struct block *block)
{
    bool has_expired = handle->free_since && handle->free_since <= usage->expired_until &&
                       handle->address >= block->unused_from;
    return has_expired || handle->is_on_host || !usage->policy.largest_handle ||
           usage_over_cache_cap(usage);
}

/* The highest, since requests are placed from below. */
static struct range_handle *find_free(const struct pool *pool, bool only_surplus,
                                      struct block **around)
{
    struct range_handle *found = NULL;
    if (!pool->range || pool->usage->free_in_ranges == 0)
        return NULL;
    struct block *block = pool->range->lowest;
    FOR_EACH_HANDLE (handle, pool) {
        block = block_around(block, handle->address);
        if (is_wholly_in(handle, block) &&
            (!only_surplus || is_surplus(pool->usage, handle, block))) {
            found = handle;
            *around = block;
        }
    }
    return found;
}

bool range_has_free_handle(const struct pool *pool, bool only_surplus)
{
    return find_free(pool, only_surplus, &(struct block *){NULL});
}

struct range_handle *range_evict(struct pool *pool, bool only_surplus)
{
    struct range_handle *list = NULL;
    struct range_handle *handle;
    struct block *block = NULL;
    while ((handle = find_free(pool, only_surplus, &block)) &&
           (block = isolate(pool, block, handle->address, handle->address + handle->size))) {
        pool_set_backed(pool, block, false);
        tree_remove(&pool->handles, HANDLES_BY_ADDRESS, &handle->node);
        pool->usage->releasing += handle->size;
        LL_PREPEND(list, handle);
    }
    return list;
}

void range_released(struct pool *pool, struct range_handle *list)
{
    for (const struct range_handle *handle = list; handle; handle = handle->next)
        pool->usage->releasing -= handle->size;
    range_free_records(list);
}

/* Cutting. */

#define FOR_EACH_BLOCK_OF(block, first, handle)                                               \
    for ((block) = (first); (block) && (block)->address < (handle)->address + (handle)->size; \
         (block) = (block)->higher)

static struct range_part shared_part(const struct block *block, const struct range_handle *handle)
{
    uint64_t start = size_max(block->address, handle->address);
    return (struct range_part){start,
                               size_min(end_of(block), handle->address + handle->size) - start};
}

static size_t bytes_in(const struct range_handle *handle, struct block *first,
                       enum block_state state)
{
    size_t bytes = 0;
    const struct block *block;
    FOR_EACH_BLOCK_OF (block, first, handle)
        bytes += block->state == state ? shared_part(block, handle).size : 0;
    return bytes;
}

struct range_handle *range_next_to_cut(const struct pool *pool)
{
    struct range_handle *best = NULL;
    size_t fewest = SIZE_MAX;
    struct block *first = pool->range ? pool->range->lowest : NULL;
    FOR_EACH_HANDLE (handle, pool) {
        first = block_around(first, handle->address);
        size_t in_use = handle->size - bytes_in(handle, first, BLOCK_FREE);
        if (in_use > 0 && in_use < handle->size && !handle->is_on_host && in_use < fewest) {
            best = handle;
            fewest = in_use;
        }
    }
    return best;
}

static struct range_handle *list_pieces(struct block *first, const struct range_handle *handle)
{
    struct range_handle *pieces = NULL;
    const struct block *block;
    FOR_EACH_BLOCK_OF (block, first, handle) {
        struct range_part part = shared_part(block, handle);
        if (!block_is_occupant(block))
            continue;
        if (pieces && pieces->address + pieces->size == part.address)
            pieces->size += part.size;
        else if (!prepend(&pieces, part.address, part.size))
            break;
    }
    return pieces;
}

struct range_handle *range_begin_cut(struct pool *pool, struct range_handle *handle)
{
    struct block *first = block_around(pool->range->lowest, handle->address);
    struct range_handle *pieces = list_pieces(first, handle);
    struct block *block;
    FOR_EACH_BLOCK_OF (block, pieces ? first : NULL, handle) {
        if (block->state != BLOCK_FREE)
            continue;
        if (!(block = isolate(pool, block, handle->address, handle->address + handle->size))) {
            range_end_cut(pool, handle, NULL);
            range_free_records(pieces);
            return NULL;
        }
        pool_set_backed(pool, block, false);
        pool->usage->releasing += block->size;
    }
    return pieces;
}

void range_end_cut(struct pool *pool, struct range_handle *handle, struct range_handle *pieces)
{
    struct block *block;
    FOR_EACH_BLOCK_OF (block, block_around(pool->range->lowest, handle->address), handle) {
        if (block->state != BLOCK_HOLE)
            continue;
        pool->usage->releasing -= block->size;
        if (!pieces)
            block = pool_set_backed(pool, block, true);
    }
    if (pieces)
        tree_remove(&pool->handles, HANDLES_BY_ADDRESS, &handle->node);
    insert_all(pool, pieces);
}
