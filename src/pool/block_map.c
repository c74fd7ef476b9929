#include "pool/block_map.h"

#include <stdlib.h>

#include "base/compiler.h"

enum {
    FIRST_BUCKET_BITS = 6
};

static size_t bucket_count(const struct block_map *map)
{
    return (size_t)1 << map->bucket_bits;
}

/* By the top bits of a product, because an aligned address has no low ones. */
static struct block **bucket_of(const struct block_map *map, uint64_t address)
{
    return &map->buckets[address * 0x9E3779B97F4A7C15U >> (64 - map->bucket_bits)];
}

static void link_block(struct block_map *map, struct block *block)
{
    struct block **bucket = bucket_of(map, block->address);
    block->next_in_bucket = *bucket;
    *bucket = block;
}

static bool make_buckets(struct block_map *map, unsigned bits)
{
    struct block **buckets = (struct block **)calloc((size_t)1 << bits, sizeof *buckets);
    if (!buckets)
        return false;
    map->buckets = buckets;
    map->bucket_bits = bits;
    return true;
}

/* A table that cannot grow is only slower. */
static SLOW_PATH void grow(struct block_map *map)
{
    struct block **old = map->buckets;
    size_t old_count = bucket_count(map);
    if (!make_buckets(map, map->bucket_bits + 1))
        return;
    for (size_t i = 0; i < old_count; i++) {
        for (struct block *block = old[i], *next; block; block = next) {
            next = block->next_in_bucket;
            link_block(map, block);
        }
    }
    free((void *)old);
}

bool block_map_init(struct block_map *map)
{
    *map = (struct block_map){0};
    return make_buckets(map, FIRST_BUCKET_BITS);
}

void block_map_destroy(struct block_map *map)
{
    free((void *)map->buckets);
}

void block_map_add(struct block_map *map, struct block *block)
{
    if (map->newest) {
        __builtin_prefetch((const void *)bucket_of(map, block->address), 1);
        link_block(map, map->newest);
        /* Half full, so that a look-up seldom fetches another block on its way. */
        if (++map->entered > bucket_count(map) / 2)
            grow(map);
    }
    map->newest = block;
}

void block_map_remove(struct block_map *map, struct block *block)
{
    if (block == map->newest) {
        map->newest = NULL;
        return;
    }
    struct block **link = bucket_of(map, block->address);
    while (*link != block)
        link = &(*link)->next_in_bucket;
    *link = block->next_in_bucket;
    map->entered--;
}

struct block *block_map_find(const struct block_map *map, uint64_t address)
{
    if (map->newest && map->newest->address == address)
        return map->newest;
    for (struct block *block = *bucket_of(map, address); block; block = block->next_in_bucket) {
        block_prefetch(block);
        if (block->address == address)
            return block;
    }
    return NULL;
}

size_t block_map_count(const struct block_map *map)
{
    return map->entered + (map->newest != NULL);
}
