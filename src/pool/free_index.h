/* The free blocks of a pool, kept so that the best fit is quick to find. */
#pragma once

#include "pool/segment.h"

/* A block's size class is its kind of segment, unless it is out of an IPC handle's reach. */
enum {
    CLASS_UNEXPORTABLE = SEGMENT_KINDS,
    SIZE_CLASSES
};

enum {
    FREE_BINS = DRIVER_PAGE / BLOCK_ALIGNMENT,
    FREE_BINS_PER_WORD = 64
};

_Static_assert(FREE_BINS == FREE_BINS_PER_WORD * FREE_BINS_PER_WORD, "two levels cover them");

/* Small segments, where blocks are many, have a bin for each size. The other classes are trees. */
struct free_index {
    struct tree trees[SIZE_CLASSES];
    uint64_t words_in_use;
    uint64_t bins_in_use[FREE_BINS / FREE_BINS_PER_WORD];
    struct block *bins[FREE_BINS]; /* most recently freed first */
};

/* For the block's `size_class`, whenever it gets its address or its kind. */
uint8_t size_class_of(const struct block *block);

/* A block keeps its address, size and class while it is in the index. */
void free_index_add(struct free_index *index, struct block *block);
void free_index_remove(struct free_index *index, struct block *block);

/* The smallest block of at least that size, and the one that follows a block; or NULL. */
struct block *free_index_best_fit(const struct free_index *index, unsigned size_class, size_t size);
struct block *free_index_next(const struct free_index *index, const struct block *block);

/* Not for the small segments' class. 0 where it is empty. */
size_t free_index_largest(const struct free_index *index, unsigned size_class);
