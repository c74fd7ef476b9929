#include "pool/block_slabs.h"

#include <stdlib.h>
#include <utlist.h>

enum {
    RECORDS_PER_SLAB = 64,
    RECORD_ALIGNMENT = 128
};

_Static_assert(sizeof(struct block) == RECORD_ALIGNMENT, "a record is one pair of cache lines");

struct slab {
    struct slab *next;
    char room[(RECORDS_PER_SLAB + 1) * sizeof(struct block)];
};

static void add_slab(struct block_slabs *slabs)
{
    struct slab *slab = malloc(sizeof *slab);
    if (!slab)
        return;
    LL_PREPEND(slabs->all, slab);
    struct block *first = (struct block *)(slab->room + -(uintptr_t)slab->room % RECORD_ALIGNMENT);
    for (size_t i = RECORDS_PER_SLAB; i > 0; i--)
        block_slabs_recycle(slabs, &first[i - 1]);
}

struct block *block_slabs_take(struct block_slabs *slabs)
{
    if (!slabs->spare)
        add_slab(slabs);
    struct block *block = slabs->spare;
    if (block)
        slabs->spare = block->next;
    return block;
}

void block_slabs_recycle(struct block_slabs *slabs, struct block *block)
{
    LL_PREPEND(slabs->spare, block);
}

void block_slabs_clear(struct block_slabs *slabs)
{
    struct slab *slab;
    struct slab *next;
    LL_FOREACH_SAFE (slabs->all, slab, next)
        free(slab);
    *slabs = (struct block_slabs){0};
}
