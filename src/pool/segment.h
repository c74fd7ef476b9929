/* Segments and the blocks that tile them. All of this lives on the host. */
#pragma once

#include "base/compiler.h"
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

enum __attribute__((packed)) segment_kind {
    SEGMENT_SMALL,     /* at most one page, shared by whatever fits */
    SEGMENT_LARGE,     /* the only kind that counts against the stranding budget */
    SEGMENT_INITIAL,   /* serves large requests, and outlasts the cache cap */
    SEGMENT_MAPPED,    /* a range of addresses, of which handles back some; see range.h */
    SEGMENT_DEDICATED, /* takes no further block, and leaves as soon as it has none */
    SEGMENT_KINDS
};

enum __attribute__((packed)) block_state {
    BLOCK_FREE,
    BLOCK_LIVE,
    BLOCK_PENDING,
    BLOCK_HOLE,   /* in a mapped segment: addresses with no memory */
    BLOCK_RETIRED /* freed, but another process or context may still be using it */
};

struct block {
    union {
        struct tree_node node; /* in the free index, or else among its segment's occupants */
        struct {
            struct block *prev; /* in a bin; see free_index.h */
            struct block *next;
        };
    };
    uint64_t address;
    struct block *next_in_bucket; /* of the block map, while live or pending */
    size_t size;
    struct segment *segment;
    struct block *lower; /* neighbours in the segment; no two neighbours are free */
    struct block *higher;
    uint32_t rounding; /* the part of `size` that was not requested */
    enum block_state state;
    enum segment_kind kind; /* its segment's, which would be a cache miss away */
    uint8_t size_class;     /* see free_index.h */

    /* What the driver keeps for an allocation. The pool only clears them for each new occupant. */
    bool exported : 1;
    bool sync_memops : 1;
    uint8_t in_bounds_cache : 6;
    union {
        uint64_t buffer_id;
        struct block *next_pending; /* for the caller, once a free can no longer fail */
        uint64_t unused_from;       /* of a free block; see range_age */
    };
};

/*
 * One piece of the driver's memory, on the card or the host. A mapped segment is only addresses:
 * its memory is in handles, which have this record too, but no blocks of their own.
 */
struct segment {
    struct tree_node node; /* by address */
    uint64_t address;
    size_t size;
    uint64_t id;       /* of a handle: the driver's */
    struct page *page; /* of one that can move, in place of that; see residency.h */
    enum segment_kind kind;
    bool is_on_host;    /* a handle, for want of room on the card while it was being cut */
    bool indexed;       /* whether occupants_by_address is kept */
    bool exported;      /* it then leaves with its last occupant */
    bool keeps_retired; /* and then no exported block is ever reused */
    struct block *lowest;
    size_t occupants; /* live and pending blocks */
    /* Large segments need it for their risk. The others start it at the first interior look-up. */
    struct tree occupants_by_address;
    size_t risk;               /* see segment_risk; 0 unless large and in use */
    size_t sync_memops_blocks; /* occupants with sync_memops */
    uint64_t cached_since;     /* 0 until cache_age has seen it */
    uint64_t cached_turn;      /* the pool's `turns` when it entered the cache */
    struct segment *prev;      /* in the pool's cache, or in a list of segments to release */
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
    /* Each side is the offset of its last page's last byte, which cannot overflow. */
    return ((segment_size - 1) | (DRIVER_PAGE - 1)) - ((block_size - 1) | (DRIVER_PAGE - 1));
}

/* What the driver adds to a segment. Small ones share their pages. */
static inline size_t segment_page_tail(size_t size)
{
    return size > SMALL_REQUEST_MAX ? size_round_up(size, DRIVER_PAGE) - size : 0;
}

/* A record lies in two cache lines, which are best fetched together. */
static inline void block_prefetch(const struct block *block)
{
    if (!block)
        return;
    __builtin_prefetch(block, 1);
    __builtin_prefetch((const char *)(block + 1) - 1, 1);
}

static inline size_t block_alignment(const struct block *block)
{
    static const uint32_t by_kind[SEGMENT_KINDS] = {[SEGMENT_SMALL] = BLOCK_ALIGNMENT,
                                                    [SEGMENT_LARGE] = LARGE_ALIGNMENT,
                                                    [SEGMENT_INITIAL] = LARGE_ALIGNMENT,
                                                    [SEGMENT_MAPPED] = DRIVER_PAGE,
                                                    [SEGMENT_DEDICATED] = BLOCK_ALIGNMENT};
    return by_kind[block->kind];
}

static inline size_t block_offset(const struct block *block)
{
    return block->address - block->segment->address;
}

static inline size_t block_requested(const struct block *block)
{
    return block->size - block->rounding;
}

static inline bool block_is_occupant(const struct block *block)
{
    return block->state == BLOCK_LIVE || block->state == BLOCK_PENDING;
}

/* The orders of the trees. */

static inline struct tree_key segment_address_key(const struct tree_node *node)
{
    return (struct tree_key){((const struct segment *)node)->address, 0};
}

static inline struct tree_key block_address_key(const struct tree_node *node)
{
    return (struct tree_key){((const struct block *)node)->address, 0};
}

static inline struct tree_key block_size_key(const struct tree_node *node)
{
    const struct block *block = (const struct block *)node;
    return (struct tree_key){block->size, block->address};
}

static inline uint32_t block_pages(const struct tree_node *node)
{
    return (uint32_t)((((const struct block *)node)->size + DRIVER_PAGE - 1) / DRIVER_PAGE);
}

#define SEGMENTS_BY_ADDRESS ((struct tree_order){.key = segment_address_key})
#define BLOCKS_BY_SIZE ((struct tree_order){.key = block_size_key})

/*
 * Keeps the smallest block at the root, since that one decides how much can be stranded. A segment
 * has room for fewer than 64 different sizes in pages, which bounds the depth.
 */
#define OCCUPANTS_BY_ADDRESS ((struct tree_order){block_address_key, .tier = block_pages})
