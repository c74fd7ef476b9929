/* Segments and the blocks that tile them. All of this lives on the host. */
#pragma once

#include "base/hash.h"
#include "base/size.h"
#include "base/tree.h"

#define BLOCK_ALIGNMENT ((size_t)512)
#define SMALL_REQUEST_MAX (1 * MIB)

/* The driver takes device memory in these units, and leaves the tail of a large one unused. */
#define DRIVER_PAGE (2 * MIB)

_Static_assert(DRIVER_PAGE % BLOCK_ALIGNMENT == 0, "pages split into whole blocks");
_Static_assert(SMALL_REQUEST_MAX <= DRIVER_PAGE, "a small request fits a one-page segment");

enum segment_kind {
    SEGMENT_SMALL,     /* shared by small requests */
    SEGMENT_LARGE,     /* the only kind that counts against the stranding budget */
    SEGMENT_INITIAL,   /* serves large requests, and outlasts the cache cap */
    SEGMENT_DEDICATED, /* has one block, takes no other, and leaves with it */
    SEGMENT_KINDS
};

enum block_state {
    BLOCK_FREE,
    BLOCK_LIVE,
    BLOCK_PENDING
};

struct block {
    /* By size and address: among the pool's free blocks, or else its segment's occupants. */
    struct tree_node node;
    uint64_t address;
    size_t size;
    size_t requested;
    enum block_state state;
    struct segment *segment;
    struct block *lower; /* neighbours in the segment; no two neighbours are free */
    struct block *higher;
    UT_hash_handle hh; /* by address, unless free */
};

/* One driver allocation. */
struct segment {
    struct tree_node node; /* by address */
    uint64_t address;
    size_t size;
    enum segment_kind kind;
    struct block *lowest;
    size_t occupants;              /* live and pending blocks */
    struct tree occupants_by_size; /* kept for large segments alone */
    size_t risk;
    struct segment *prev; /* in the pool's cache, or in a list of segments to release */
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
