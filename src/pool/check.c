#include "pool/check.h"

#include <utlist.h>

#include "pool/pool.h"
#include "pool/range.h"

#define REQUIRE(condition)     \
    do {                       \
        if (!(condition))      \
            return #condition; \
    } while (0)

#define REQUIRE_NO_PROBLEM(check)      \
    do {                               \
        const char *problem = (check); \
        if (problem)                   \
            return problem;            \
    } while (0)

/* What the walk has seen on the whole device. */
struct totals {
    size_t held;
    size_t live;
    size_t rounding;
    size_t pending;
    size_t cached;
    size_t free_in_ranges;
    size_t stranded;
    size_t at_risk;
    const struct segment *initial_segment;
};

/* What it has seen in one pool. */
struct census {
    size_t occupants;
    size_t free_blocks[SIZE_CLASSES];
    size_t cached_segments;
};

static size_t count_indexed_occupants(const struct segment *segment)
{
    const struct tree *tree = &segment->occupants_by_address;
    size_t count = 0;
    for (const struct tree_node *node = tree_first(tree, OCCUPANTS_BY_ADDRESS); node;
         node = tree_next(tree, OCCUPANTS_BY_ADDRESS, node))
        count++;
    return count;
}

static bool is_indexed(const struct block *block)
{
    return tree_floor(&block->segment->occupants_by_address, OCCUPANTS_BY_ADDRESS,
                      block_address_key(&block->node)) == &block->node;
}

/* With the count, this shows that it holds just the blocks that the segments' walk found free. */
static const char *check_size_class(const struct pool *pool, unsigned size_class,
                                    size_t free_blocks)
{
    const struct free_index *index = &pool->free_index;
    size_t count = 0;
    size_t previous_size = 0;
    for (const struct block *block = free_index_best_fit(index, size_class, 1); block;
         block = free_index_next(index, block)) {
        REQUIRE(++count <= free_blocks && block->state == BLOCK_FREE &&
                size_class_of(block) == size_class);
        REQUIRE(block == (block->lower ? block->lower->higher : block->segment->lowest));
        REQUIRE(block->size >= previous_size);
        REQUIRE(block->size == previous_size ||
                free_index_best_fit(index, size_class, previous_size + 1) == block);
        previous_size = block->size;
    }
    REQUIRE(count == free_blocks);
    return NULL;
}

static const char *check_block(struct pool *pool, const struct block *block, struct totals *totals)
{
    const struct segment *segment = block->segment;
    REQUIRE(block->size > 0 && block->size % BLOCK_ALIGNMENT == 0);
    REQUIRE(block->address % BLOCK_ALIGNMENT == 0 || pool->is_of_handles);
    REQUIRE(block->size_class == size_class_of(block));
    REQUIRE(!block->higher || block->higher->lower == block);
    REQUIRE(block_offset(block) % block_alignment(block) == 0);

    if (block->state == BLOCK_HOLE) {
        REQUIRE(segment == pool->range);
        bool is_listed =
            tree_floor(&pool->holes, BLOCKS_BY_SIZE, block_size_key(&block->node)) == &block->node;
        REQUIRE(is_listed || pool->usage->releasing > 0);
        totals->held -= block->size;
        return NULL;
    }
    if (block->state == BLOCK_RETIRED) {
        REQUIRE(segment->exported && segment->occupants > 0);
        totals->stranded += block->size;
        return NULL;
    }
    if (block->state == BLOCK_FREE) {
        REQUIRE(!block->higher || block->higher->state != BLOCK_FREE);
        bool is_cached = segment->occupants == 0 || segment == pool->range;
        *(is_cached ? &totals->cached : &totals->stranded) += block->size;
        totals->free_in_ranges += segment == pool->range ? block->size : 0;
        return NULL;
    }
    REQUIRE(pool_block_at(pool, block->address) == block);
    size_t aligned_size = size_round_up(block_requested(block), block_alignment(block));
    REQUIRE(block->rounding < block->size && block->size <= aligned_size);
    REQUIRE(block->size == aligned_size || !block->higher);
    REQUIRE(!segment->indexed || is_indexed(block));
    if (block->state == BLOCK_PENDING) {
        totals->pending += block->size;
    } else {
        totals->live += block_requested(block);
        totals->rounding += block->rounding;
    }
    return NULL;
}

static const char *check_risk(const struct segment *segment, size_t smallest_occupant)
{
    bool in_budget = segment->kind == SEGMENT_LARGE && segment->occupants > 0;
    REQUIRE(segment->risk == (in_budget ? segment_risk(segment->size, smallest_occupant) : 0));
    return NULL;
}

static const char *check_segment(struct pool *pool, const struct segment *segment,
                                 struct census *census, struct totals *totals)
{
    uint64_t end = segment->address;
    size_t blocks = 0;
    size_t occupants = 0;
    size_t smallest_occupant = SIZE_MAX;
    REQUIRE(segment->lowest && !segment->lowest->lower);
    for (const struct block *block = segment->lowest; block; block = block->higher) {
        REQUIRE(block->segment == segment && block->kind == segment->kind && block->address == end);
        REQUIRE_NO_PROBLEM(check_block(pool, block, totals));
        end += block->size;
        blocks++;
        if (block->state == BLOCK_FREE) {
            census->free_blocks[size_class_of(block)]++;
        } else if (block_is_occupant(block)) {
            occupants++;
            smallest_occupant = size_min(smallest_occupant, block->size);
        }
    }
    REQUIRE(end == segment->address + segment->size);
    REQUIRE(segment->occupants == occupants + (segment == pool->range));
    REQUIRE(count_indexed_occupants(segment) == (segment->indexed ? occupants : 0));
    REQUIRE(segment->kind == SEGMENT_DEDICATED ? blocks == 1 : occupants > 0 || !segment->exported);
    REQUIRE_NO_PROBLEM(check_risk(segment, smallest_occupant));

    if (segment->kind == SEGMENT_INITIAL) {
        REQUIRE(!totals->initial_segment);
        totals->initial_segment = segment;
    }
    census->occupants += occupants;
    census->cached_segments += segment->occupants == 0;
    totals->held += segment->size;
    totals->at_risk += segment->risk;
    return NULL;
}

/* They do not overlap, and leave no gap under a block that is not a hole. */
static const char *check_handles(const struct pool *pool)
{
    const struct block *block = pool->range ? pool->range->lowest : NULL;
    uint64_t end = 0;
    REQUIRE(block || !pool->handles.root);
    FOR_EACH_HANDLE (handle, pool) {
        REQUIRE(handle->address >= end && handle->size > 0 && handle->size % DRIVER_PAGE == 0);
        for (; block && block->address < handle->address; block = block->higher) {
            bool goes_on = block->address + block->size > handle->address;
            REQUIRE(block->state == BLOCK_HOLE ||
                    (goes_on ? end == handle->address : block->address + block->size <= end));
            if (goes_on)
                break;
        }
        end = handle->address + handle->size;
        REQUIRE(handle->size >= pool->smallest_handle);
        REQUIRE(pool->may_have_free_handle || !block || block->state != BLOCK_FREE ||
                block->address + block->size < end);
    }
    for (; block; block = block->higher)
        REQUIRE(block->state == BLOCK_HOLE || block->address + block->size <= end);
    return NULL;
}

static const char *check_pool(struct pool *pool, struct totals *totals)
{
    struct census census = {0};
    uint64_t previous_end = 0;
    for (const struct tree_node *node = tree_first(&pool->segments, SEGMENTS_BY_ADDRESS); node;
         node = tree_next(&pool->segments, SEGMENTS_BY_ADDRESS, node)) {
        const struct segment *segment = (const struct segment *)node;
        REQUIRE(segment->address >= previous_end || pool->is_of_handles);
        REQUIRE_NO_PROBLEM(check_segment(pool, segment, &census, totals));
        previous_end = segment->address + segment->size;
    }

    REQUIRE(block_map_count(&pool->blocks) == census.occupants);
    for (unsigned size_class = 0; size_class < SIZE_CLASSES; size_class++)
        REQUIRE_NO_PROBLEM(check_size_class(pool, size_class, census.free_blocks[size_class]));

    size_t listed_in_cache = 0;
    const struct segment *segment;
    DL_FOREACH (pool->cache, segment) {
        REQUIRE(segment->occupants == 0 && pool_segment_around(pool, segment->address) == segment);
        listed_in_cache++;
    }
    REQUIRE(listed_in_cache == census.cached_segments);
    return check_handles(pool);
}

const char *check_usage(const struct usage *usage)
{
    struct totals totals = {0};
    struct pool *pool;
    LL_FOREACH (usage->pools, pool)
        REQUIRE_NO_PROBLEM(check_pool(pool, &totals));

    REQUIRE(usage->held == totals.held);
    REQUIRE(usage->live == totals.live);
    REQUIRE(usage->rounding == totals.rounding);
    REQUIRE(usage->pending == totals.pending);
    REQUIRE(usage->cached == totals.cached && usage->free_in_ranges == totals.free_in_ranges);
    REQUIRE(usage_stranded(usage) == totals.stranded);
    REQUIRE(usage->at_risk == totals.at_risk);
    REQUIRE(usage->initial_segment == totals.initial_segment);
    REQUIRE(usage->peak_live >= usage->live && usage->peak_held >= usage->held);
    /* What the driver's own pools take is known only afterwards. */
    REQUIRE(usage_charged(usage) - usage_retained(usage) - usage->live_in_stream_pools <=
            usage->policy.limit);
    return NULL;
}
