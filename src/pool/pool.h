/*
 * Best-fit placement of blocks in segments. The pool decides and its caller acts: there is no CUDA,
 * lock, global or I/O here. Pools that share their usage must share a lock.
 */
#pragma once

#include "pool/block_map.h"
#include "pool/block_slabs.h"
#include "pool/free_index.h"
#include "pool/usage.h"

struct pool {
    struct usage *usage;
    struct pool *next; /* of the same usage */
    struct tree segments;
    struct block_map blocks;
    struct segment *cache; /* segments with no occupant: dedicated, then longest unused first */
    uint64_t turns;        /* how often a segment has entered the cache */
    struct block_slabs slabs;
    struct segment *range; /* the mapped one, or NULL; it counts an extra occupant, and so stays */
    struct tree handles;   /* of that, by address */
    struct tree holes; /* of that, by size; none lie side by side, except while handles change */
    size_t smallest_handle; /* that it has had */
    bool is_of_handles;     /* its segments have the driver's handles in place of addresses */
    bool may_have_free_handle;
    bool may_have_retired_blocks;
    struct free_index free_index;
};

/* False, and all zero, where the host has no memory. The pool must not move afterwards. */
bool pool_init(struct pool *pool, struct usage *usage);

/* Drops every segment without a release, for memory that the driver has already taken back. */
void pool_forget(struct pool *pool);
void pool_destroy(struct pool *pool);

/* Allocation. These give NULL where nothing fits or the host has no memory. */

/*
 * Whether the request is to have a segment of exactly its size. An IPC importer maps the whole
 * segment, and NVIDIA promises that with a multiple of 2 MiB it sees no other allocation.
 */
static inline bool pool_isolates(const struct pool *pool, size_t request)
{
    return request % DRIVER_PAGE == 0 && pool->usage->policy.isolates_whole_pages;
}

/* The best fit among segments of the request's class that the stranding budget allows. */
struct block *pool_take(struct pool *pool, size_t request);

/* The best fit whatever the class, the budget, isolation and past exports: the last step before a
 * failure. */
struct block *pool_take_anywhere(struct pool *pool, size_t request);

/* A cached large segment of exactly that size. */
struct block *pool_take_whole(struct pool *pool, size_t size);

/* A new segment, wholly free. */
struct segment *pool_add_segment(struct pool *pool, uint64_t address, size_t size,
                                 enum segment_kind kind);

/* The start of a wholly free segment that is large enough. */
struct block *pool_take_from(struct pool *pool, struct segment *segment, size_t request);

/* For range.c. The first splits a block that is free or a hole; the second turns one into the
 * other. */
bool pool_split_at(struct pool *pool, struct block *block, uint64_t address);
struct block *pool_set_backed(struct pool *pool, struct block *block, bool is_backed);

/* Look-up. */

/* The live or pending block that starts at an address. */
struct block *pool_block_at(struct pool *pool, uint64_t address);
struct segment *pool_segment_around(const struct pool *pool, uint64_t address);

/* The live or pending block whose requested bytes include an address of the segment. */
struct block *pool_block_around(struct segment *segment, uint64_t address);

/* The largest request that the initial segment could serve now. */
size_t pool_initial_free(const struct pool *pool);

/* Freeing: live, then pending while the device may use the block, then free or live again. */

void pool_begin_free(struct pool *pool, struct block *block);
void pool_cancel_free(struct pool *pool, struct block *block);
void pool_finish_free(struct pool *pool, struct block *block);

/* Before another process learns of a block. Its range is then not given out again. */
void pool_mark_exported(struct block *block);

/* The same, and not even the last step before a failure reuses it. */
void pool_retire(struct block *block);

/* That, for every occupant. */
void pool_mark_forked(struct pool *pool);

/*
 * Release. An evicted segment has left the pool but counts against the limit until the caller has
 * given it back to the driver and called pool_released, which gives the bytes. Lists are linked by
 * `next`.
 */

/* The segment must have no occupant. */
void pool_evict(struct pool *pool, struct segment *segment);
struct segment *pool_evict_all(struct pool *pool);
size_t pool_released(struct usage *usage, struct segment *segments);
