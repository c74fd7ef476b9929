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

#define FOR_EACH_FREE_BLOCK(block, pool, least)                                                    \
    for (struct block * (block) = free_index_best_fit(&(pool)->free_index, SEGMENT_MAPPED, least); \
         (block); (block) = free_index_next(&(pool)->free_index, block))

static bool is_hole(const struct block *block)
{
    return block && block->state == BLOCK_HOLE;
}

static void index_hole(struct pool *pool, struct block *hole)
{
    tree_insert(&pool->holes, BLOCKS_BY_SIZE, &hole->node);
}

static void absorb_higher_hole(struct pool *pool, struct block *hole)
{
    struct block *next = hole->higher;
    hole->size += next->size;
    hole->higher = next->higher;
    if (hole->higher)
        hole->higher->lower = hole;
    block_slabs_recycle(&pool->slabs, next);
}

/* Joins it to the indexed holes on either side, and gives the whole. */
static struct block *add_hole(struct pool *pool, struct block *hole)
{
    if (is_hole(hole->higher)) {
        tree_remove(&pool->holes, BLOCKS_BY_SIZE, &hole->higher->node);
        absorb_higher_hole(pool, hole);
    }
    if (is_hole(hole->lower)) {
        hole = hole->lower;
        tree_remove(&pool->holes, BLOCKS_BY_SIZE, &hole->node);
        absorb_higher_hole(pool, hole);
    }
    index_hole(pool, hole);
    return hole;
}

static struct segment *handle_around(const struct pool *pool, uint64_t address)
{
    return (struct segment *)tree_floor(&pool->handles, SEGMENTS_BY_ADDRESS,
                                        (struct tree_key){address, 0});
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
    pool->smallest_handle = SIZE_MAX;
    index_hole(pool, hole);
    return true;
}

/* Growth. */

/* From the hole's start, or up to its end; whichever takes less. */
static struct range_part place_in(struct block *hole, size_t pages, size_t at_least, size_t *least)
{
    size_t below = size_if_free(hole->lower);
    size_t above = size_if_free(hole->higher);
    *least = size_min(size_max(size_left(pages, size_max(below, above)), DRIVER_PAGE), hole->size);
    /* Whole steps, so that a large request leaves no small handle at its end. */
    size_t step = size_max(at_least, DRIVER_PAGE);
    size_t size = size_min((*least + step - 1) / step * step, hole->size);
    if (below + hole->size + above < pages)
        *least = SIZE_MAX;
    return (struct range_part){below >= above ? hole->address : end_of(hole) - size, size, hole};
}

/* A hole beside a free block needs less new memory than the smallest hole that fits by itself. */
struct range_part range_place(struct pool *pool, size_t request, size_t at_least)
{
    size_t pages = size_round_up(request, DRIVER_PAGE);
    size_t fewest = SIZE_MAX;
    struct block *fitting =
        (struct block *)tree_ceiling(&pool->holes, BLOCKS_BY_SIZE, (struct tree_key){pages, 0});
    struct range_part best =
        fitting ? place_in(fitting, pages, at_least, &fewest) : (struct range_part){0};
    FOR_EACH_FREE_BLOCK(block, pool, 1)
    {
        for (size_t side = 0; side < 2; side++) {
            struct block *hole = side ? block->higher : block->lower;
            size_t least = SIZE_MAX;
            struct range_part part = is_hole(hole) ? place_in(hole, pages, at_least, &least) : best;
            best = least < fewest ? part : best;
            fewest = size_min(fewest, least);
        }
    }
    return best;
}

void range_free_records(struct segment *list)
{
    struct segment *handle;
    struct segment *next;
    LL_FOREACH_SAFE (list, handle, next)
        free(handle);
}

/* Where the host has no memory, it frees the whole list. */
static bool prepend(struct segment **list, uint64_t address, size_t size)
{
    struct segment *made = malloc(sizeof *made);
    if (made)
        *made = (struct segment){
            .address = address, .size = size, .kind = SEGMENT_MAPPED, .next = *list};
    else
        range_free_records(*list);
    return (*list = made);
}

struct segment *range_divide(struct range_part part, size_t largest)
{
    struct segment *list = NULL;
    for (size_t left = part.size; left > 0;) {
        size_t size = (left - 1) % largest + 1;
        left -= size;
        if (!prepend(&list, part.address + left, size))
            break;
    }
    return list;
}

static void insert_all(struct pool *pool, struct segment *list)
{
    for (; list; list = list->next) {
        tree_insert(&pool->handles, SEGMENTS_BY_ADDRESS, &list->node);
        pool->smallest_handle = size_min(pool->smallest_handle, list->size);
        pool->may_have_free_handle = true;
    }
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

bool range_add(struct pool *pool, struct range_part part, struct segment *list)
{
    tree_remove(&pool->holes, BLOCKS_BY_SIZE, &part.hole->node);
    struct block *backed = isolate(pool, part.hole, part.address, part.address + part.size);
    if (!backed) {
        index_hole(pool, part.hole);
        return false;
    }
    if (is_hole(backed->lower))
        index_hole(pool, backed->lower);
    if (is_hole(backed->higher))
        index_hole(pool, backed->higher);
    pool_set_backed(pool, backed, true);
    insert_all(pool, list);
    return true;
}

/* Release. */

/* The handles that lie wholly in a block, one after another. NULL at the end. */
static struct segment *next_inside(const struct pool *pool, const struct block *block,
                                   const struct segment *last)
{
    struct segment *handle = (struct segment *)tree_ceiling(
        &pool->handles, SEGMENTS_BY_ADDRESS,
        (struct tree_key){last ? last->address + 1 : block->address, 0});
    return handle && handle->address + handle->size <= end_of(block) ? handle : NULL;
}

/* A handle becomes wholly free only at a free inside it, which moves `unused_from` past its start.
 */
void range_age(struct pool *pool, uint64_t now)
{
    if (!pool->range || !pool->may_have_free_handle)
        return;
    FOR_EACH_FREE_BLOCK(block, pool, pool->smallest_handle)
    {
        for (struct segment *handle = NULL; (handle = next_inside(pool, block, handle));)
            if (!handle->cached_since || handle->address < block->unused_from)
                handle->cached_since = now;
        block->unused_from = block->address;
    }
}

static bool is_surplus(const struct usage *usage, const struct segment *handle,
                       const struct block *block)
{
    bool has_expired = usage_has_expired(usage, handle) && handle->address >= block->unused_from;
    return has_expired || handle->is_on_host || !usage_maps(usage) || usage_over_cache_cap(usage);
}

/* The highest, since requests are placed from below. */
static struct segment *find_free(struct pool *pool, bool only_surplus, struct block **around)
{
    struct segment *found = NULL;
    if (!pool->range || !pool->may_have_free_handle)
        return NULL;
    pool->may_have_free_handle = false;
    FOR_EACH_FREE_BLOCK(block, pool, pool->smallest_handle)
    {
        for (struct segment *handle = NULL; (handle = next_inside(pool, block, handle));) {
            pool->may_have_free_handle = true;
            if ((!found || handle->address > found->address) &&
                (!only_surplus || is_surplus(pool->usage, handle, block))) {
                found = handle;
                *around = block;
            }
        }
    }
    return found;
}

bool range_has_free_handle(struct pool *pool, bool only_surplus)
{
    return find_free(pool, only_surplus, &(struct block *){NULL});
}

struct segment *range_evict(struct pool *pool, bool only_surplus)
{
    struct segment *list = NULL;
    struct segment *handle;
    struct block *block = NULL;
    while ((handle = find_free(pool, only_surplus, &block)) &&
           (block = isolate(pool, block, handle->address, handle->address + handle->size))) {
        add_hole(pool, pool_set_backed(pool, block, false));
        tree_remove(&pool->handles, SEGMENTS_BY_ADDRESS, &handle->node);
        pool->usage->releasing += handle->size;
        LL_PREPEND(list, handle);
    }
    return list;
}

/* Cutting. */

#define FOR_EACH_BLOCK_OF(block, first, handle)                                               \
    for ((block) = (first); (block) && (block)->address < (handle)->address + (handle)->size; \
         (block) = (block)->higher)

static struct range_part shared_part(const struct block *block, const struct segment *handle)
{
    uint64_t start = size_max(block->address, handle->address);
    return (struct range_part){
        start, .size = size_min(end_of(block), handle->address + handle->size) - start};
}

static size_t bytes_in(const struct segment *handle, struct block *first, enum block_state state)
{
    size_t bytes = 0;
    const struct block *block;
    FOR_EACH_BLOCK_OF (block, first, handle)
        bytes += block->state == state ? shared_part(block, handle).size : 0;
    return bytes;
}

static struct block *first_block_of(const struct segment *handle, struct block *from)
{
    while (from->address > handle->address)
        from = from->lower;
    while (end_of(from) <= handle->address)
        from = from->higher;
    return from;
}

/* A handle that is partly free has an end of a free block in it. */
struct range_cut range_next_to_cut(const struct pool *pool)
{
    struct range_cut best = {0};
    size_t fewest = SIZE_MAX;
    FOR_EACH_FREE_BLOCK(block, pool, 1)
    {
        for (size_t side = 0; side < 2; side++) {
            struct segment *handle = handle_around(pool, side ? end_of(block) - 1 : block->address);
            struct block *first = first_block_of(handle, block);
            size_t in_use = handle->size - bytes_in(handle, first, BLOCK_FREE);
            if (in_use > 0 && !handle->is_on_host && in_use < fewest) {
                best = (struct range_cut){handle, .first = first};
                fewest = in_use;
            }
        }
    }
    return best;
}

struct range_cut range_next_on_host(const struct pool *pool)
{
    FOR_EACH_HANDLE (handle, pool)
        if (handle->is_on_host)
            return (struct range_cut){handle, .first = first_block_of(handle, pool->range->lowest)};
    return (struct range_cut){0};
}

static struct segment *list_pieces(struct block *first, const struct segment *handle)
{
    struct segment *pieces = NULL;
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

/* Its holes are not joined yet, so that the cut can be undone without a new record. */
bool range_begin_cut(struct pool *pool, struct range_cut *cut)
{
    const struct segment *handle = cut->handle;
    struct block *first = cut->first;
    struct block *block;
    cut->pieces = list_pieces(first, handle);
    cut->first = NULL;
    FOR_EACH_BLOCK_OF (block, cut->pieces ? first : NULL, handle) {
        if (block->state != BLOCK_FREE)
            continue;
        if (!(block = isolate(pool, block, handle->address, handle->address + handle->size))) {
            range_end_cut(pool, cut, false);
            return false;
        }
        pool_set_backed(pool, block, false);
        pool->usage->releasing += block->size;
        cut->first = cut->first ? cut->first : block;
    }
    return cut->pieces;
}

void range_end_cut(struct pool *pool, const struct range_cut *cut, bool is_done)
{
    struct block *block;
    FOR_EACH_BLOCK_OF (block, cut->first, cut->handle) {
        if (!is_hole(block))
            continue;
        pool->usage->releasing -= block->size;
        block = is_done ? add_hole(pool, block) : pool_set_backed(pool, block, true);
    }
    if (!is_done) {
        range_free_records(cut->pieces);
        return;
    }
    tree_remove(&pool->handles, SEGMENTS_BY_ADDRESS, &cut->handle->node);
    free(cut->handle);
    insert_all(pool, cut->pieces);
}
