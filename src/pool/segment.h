/* Segments and the blocks that tile them. All of this lives on the host. */
#pragma once

#include "base/hash.h"
#include "base/size.h"
#include "base/tree.h"

#define BLOCK_ALIGNMENT ((size_t)512)
#define SMALL_REQUEST_MAX (1 * MIB)

/* Programs hand large allocations to dma-buf and O_DIRECT, which need whole host pages. */
#define LARGE_ALIGNMENT (64 * KIB)

/*
 * The driver takes memory in these units. Requests that fit in one share it; a larger request's
 * last page is its own.
 */
#define DRIVER_PAGE (2 * MIB)

/* An IPC handle has 32 bits for where in its segment a block starts. */
#define EXPORTABLE_SPAN (4 * GIB)

_Static_assert(DRIVER_PAGE % LARGE_ALIGNMENT == 0 && LARGE_ALIGNMENT % BLOCK_ALIGNMENT == 0,
               "pages split into whole blocks");
_Static_assert(SMALL_REQUEST_MAX <= DRIVER_PAGE, "a small request fits a one-page segment");

enum segment_kind {
    SEGMENT_SMALL,     /* at most one page, shared by whatever fits */
    SEGMENT_LARGE,     /* the only kind that counts against the stranding budget */
    SEGMENT_INITIAL,   /* serves large requests, and outlasts the cache cap */
    SEGMENT_DEDICATED, /* takes no further block, and leaves as soon as it has none */
    SEGMENT_KINDS
};

enum block_state {
    BLOCK_FREE,
    BLOCK_LIVE,
    BLOCK_PENDING,
    BLOCK_RETIRED /* freed after an export; an importer may still have its range mapped */
};

struct block {
    /* By size and address: among the pool's free blocks, or else its segment's occupants. */
    struct tree_node node;
    struct tree_node address_node; /* among all the blocks of its segment */
    uint64_t address;
    size_t size;
    size_t requested;
    enum block_state state;

    /* What the driver keeps for an allocation. The pool only clears them for each new occupant. */
    bool exported;
    bool sync_memops;
    uint64_t buffer_id;

    struct segment *segment;
    struct block *lower; /* neighbours in the segment; no two neighbours are free */
    struct block *higher;
    UT_hash_handle hh; /* by address, while live or pending */
};

/* One driver allocation. */
struct segment {
    struct tree_node node; /* by address */
    uint64_t address;
    size_t size;
    enum segment_kind kind;
    struct block *lowest;
    struct tree blocks_by_address;
    size_t occupants;              /* live and pending blocks */
    struct tree occupants_by_size; /* kept for large segments alone */
    size_t risk;
    bool exported;         /* it then leaves with its last occupant */
    size_t synced_blocks;  /* occupants with sync_memops */
    uint64_t cached_since; /* 0 until cache_age has seen it */
    struct segment *prev;  /* in the pool's cache, or in a list of segments to release */
    struct segment *next;
};

_Static_assert(offsetof(struct block, node) == 0, "a tree node converts to its block");
_Static_assert(offsetof(struct segment, node) == 0, "a tree node converts to its segment");

/*
 * What a large segment costs beyond the bare driver if only a block of `block_size` stays in it.
 * The driver would have spent whole pages on that block too.
 */
static inline size_t segment_risk(size_t segment_size, size_t block_size)
{
    return size_round_up(segment_size, DRIVER_PAGE) - size_round_up(block_size, DRIVER_PAGE);
}

static inline size_t segment_alignment(const struct segment *segment)
{
    bool large = segment->kind == SEGMENT_LARGE || segment->kind == SEGMENT_INITIAL;
    return large ? LARGE_ALIGNMENT : BLOCK_ALIGNMENT;
}

static inline size_t block_offset(const struct block *block)
{
    return block->address - block->segment->address;
}

/* Where a free block is listed: with its kind of segment, unless it is out of a handle's reach. */
enum {
    SHELF_UNEXPORTABLE = SEGMENT_KINDS,
    SHELVES
};

static inline unsigned block_shelf(const struct block *block)
{
    enum segment_kind kind = block->segment->kind;
    bool too_far = kind == SEGMENT_LARGE && block_offset(block) >= EXPORTABLE_SPAN;
    return too_far ? (unsigned)SHELF_UNEXPORTABLE : (unsigned)kind;
}
