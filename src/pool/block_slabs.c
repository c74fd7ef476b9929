#include "pool/block_slabs.h"

#include <stdlib.h>
#include <utlist.h>

enum {
    RECORDS_PER_SLAB = 64
};

/* With malloc's alignment of 16, that is never more than two cache lines. */
_Static_assert(sizeof(struct block) == 80, "docs/design.md gives the size of a record");

struct slab {
    struct block records[RECORDS_PER_SLAB];
    struct slab *next;
};

static SLOW_PATH void add_slab(struct block_slabs *slabs)
{
    struct slab *slab = malloc(sizeof *slab);
    if (!slab)
        return;
    LL_PREPEND(slabs->all, slab);
    for (size_t i = RECORDS_PER_SLAB; i > 0; i--)
        block_slabs_recycle(slabs, &slab->records[i - 1]);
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
