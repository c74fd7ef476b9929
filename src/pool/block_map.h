/* A pool's live and pending blocks, by address. */
#pragma once

#include "pool/segment.h"

/*
 * With many blocks, each step in the uthash table is a cache miss. So the newest block waits
 * outside it until its bucket has been fetched; a short-lived one never enters.
 */
struct table {
    struct block *entered;
    struct block *newest;
    struct block sentinel; /* stays entered, because uthash frees an emptied table */
};

/* False where the host has no memory. The table must not move afterwards. */
bool block_map_init(struct table *table);

/* It must be empty. */
void block_map_destroy(struct table *table);

void block_map_add(struct table *table, struct block *block);
void block_map_remove(struct table *table, struct block *block);

/* Starts to fetch what the block's removal and the next addition will change. */
void block_map_prefetch(const struct table *table, const struct block *block);

/* These give NULL where there is none. */
struct block *block_map_find(const struct table *table, uint64_t address);
struct block *block_map_any(const struct table *table);

size_t block_map_count(const struct table *table);
