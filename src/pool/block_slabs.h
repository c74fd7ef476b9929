/* The host memory of blocks: taken in slabs and recycled, so that a steady hit needs no malloc. */
#pragma once

#include "pool/segment.h"

struct block_slabs {
    struct slab *all;
    struct block *spare;
};

/* Uninitialised. NULL where the host has no memory. */
struct block *block_slabs_take(struct block_slabs *slabs);
void block_slabs_recycle(struct block_slabs *slabs, struct block *block);

/* Once none is in use. */
void block_slabs_clear(struct block_slabs *slabs);
