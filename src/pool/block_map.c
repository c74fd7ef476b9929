#include "pool/block_map.h"

#include "base/prefetch.h"

/* Only the sentinel, which makes the table, can fail to enter it. */
static bool enter(struct table *table, struct block *block)
{
    HASH_ADD(hh, table->entered, address, sizeof block->address, block);
    if (!HASH_WAS_ADDED(block))
        return false;
    hash_grow_by_count(block->hh.tbl);
    return true;
}

static const UT_hash_bucket *bucket_of(const struct table *table, uint64_t address)
{
    return hash_bucket(table->sentinel.hh.tbl, address);
}

bool block_map_init(struct table *table)
{
    *table = (struct table){0};
    return enter(table, &table->sentinel);
}

void block_map_destroy(struct table *table)
{
    HASH_CLEAR(hh, table->entered);
}

void block_map_add(struct table *table, struct block *block)
{
    prefetch(bucket_of(table, block->address));
    if (table->newest)
        enter(table, table->newest);
    table->newest = block;
}

void block_map_remove(struct table *table, struct block *block)
{
    if (block == table->newest)
        table->newest = NULL;
    else
        HASH_DELETE(hh, table->entered, block);
}

static void prefetch_links(const struct block *block)
{
    if (block)
        prefetch(&block->hh);
}

void block_map_prefetch(const struct table *table, const struct block *block)
{
    if (block == table->newest)
        return;
    prefetch_links(block->hh.prev);
    prefetch_links(block->hh.next);
    prefetch(block->hh.hh_next);
    if (table->newest)
        prefetch(bucket_of(table, table->newest->address)->hh_head);
}

struct block *block_map_find(const struct table *table, uint64_t address)
{
    if (table->newest && table->newest->address == address)
        return table->newest;
    /* Not HASH_FIND, which would fetch a record's two cache lines one after the other. */
    for (const UT_hash_handle *link = bucket_of(table, address)->hh_head; link;
         link = link->hh_next) {
        struct block *block = (struct block *)((const char *)link - offsetof(struct block, hh));
        prefetch(link);
        if (block->address == address && block != &table->sentinel)
            return block;
    }
    return NULL;
}

struct block *block_map_any(const struct table *table)
{
    return table->newest ? table->newest : table->sentinel.hh.next;
}

size_t block_map_count(const struct table *table)
{
    return HASH_COUNT(table->entered) - 1 + (table->newest != NULL);
}
