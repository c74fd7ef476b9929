/* The free blocks of a pool, kept so that the best fit is quick to find. */
#pragma once

#include "pool/segment.h"

/* A block is shelved with its kind of segment, unless it is out of an IPC handle's reach. */
enum {
    SHELF_UNEXPORTABLE = SEGMENT_KINDS,
    SHELVES
};

enum {
    SHELF_BINS = DRIVER_PAGE / BLOCK_ALIGNMENT,
    SHELF_BINS_PER_WORD = 64
};

_Static_assert(SHELF_BINS == SHELF_BINS_PER_WORD * SHELF_BINS_PER_WORD, "two levels cover them");

/* Small segments, where blocks are many, have a bin for each size. The other shelves are trees. */
struct shelves {
    struct tree trees[SHELVES];
    uint64_t words_in_use;
    uint64_t bins_in_use[SHELF_BINS / SHELF_BINS_PER_WORD];
    struct block *bins[SHELF_BINS]; /* most recently freed first */
};

unsigned shelf_of(const struct block *block);

/* A block keeps its address, size and kind of segment while it is shelved. */
void shelves_add(struct shelves *shelves, struct block *block);
void shelves_remove(struct shelves *shelves, struct block *block);

/* The smallest block of at least that size, and the one that follows a block; or NULL. */
struct block *shelves_best_fit(const struct shelves *shelves, unsigned shelf, size_t size);
struct block *shelves_next(const struct shelves *shelves, const struct block *block);

/* Not for the small segments' shelf. 0 where it is empty. */
size_t shelves_largest(const struct shelves *shelves, unsigned shelf);
