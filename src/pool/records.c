#include "pool/records.h"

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

static void add_slab(struct records *records)
{
    struct slab *slab = malloc(sizeof *slab);
    if (!slab)
        return;
    LL_PREPEND(records->slabs, slab);
    struct block *first = (struct block *)(slab->room + -(uintptr_t)slab->room % RECORD_ALIGNMENT);
    for (size_t i = RECORDS_PER_SLAB; i > 0; i--)
        records_recycle(records, &first[i - 1]);
}

struct block *records_take(struct records *records)
{
    if (!records->spare)
        add_slab(records);
    struct block *block = records->spare;
    if (block)
        records->spare = block->next;
    return block;
}

void records_recycle(struct records *records, struct block *block)
{
    LL_PREPEND(records->spare, block);
}

void records_clear(struct records *records)
{
    struct slab *slab;
    struct slab *next;
    LL_FOREACH_SAFE (records->slabs, slab, next)
        free(slab);
    *records = (struct records){0};
}
