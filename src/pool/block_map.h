/* A pool's live and pending blocks, by address: a hash table chained through the blocks. */
#pragma once

#include "pool/segment.h"

/*
 * With many blocks, each step in the table is a cache miss. So the newest block waits outside it
 * until its bucket has been fetched; a short-lived one never enters.
 */
struct block_map {
    struct block *newest;
    struct block **buckets;
    unsigned bucket_bits;
    size_t entered;
};

/* False where the host has no memory. Nothing later can fail. */
bool block_map_init(struct block_map *map);
void block_map_destroy(struct block_map *map);

void block_map_add(struct block_map *map, struct block *block);
void block_map_remove(struct block_map *map, struct block *block);

/* NULL where there is none. */
struct block *block_map_find(const struct block_map *map, uint64_t address);

size_t block_map_count(const struct block_map *map);
