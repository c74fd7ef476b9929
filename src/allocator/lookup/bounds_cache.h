/*
 * Ranges in which a copy was found to be in order, so that the next one needs neither a lock nor a
 * search: those would add a tenth to a small asynchronous copy. A miss says nothing.
 */
#pragma once

#include <stdatomic.h>

#include "pool/segment.h"

enum {
    BOUNDS_CACHE_SLOT_BITS = 11,
    BOUNDS_CACHE_LENGTH_BITS = 22
};

#define BOUNDS_CACHE_LONGEST (((uint64_t)1 << BOUNDS_CACHE_LENGTH_BITS) - 1)

/* One word each, so that none is read in part: the start in units of BLOCK_ALIGNMENT, and a length.
 */
extern _Atomic uint64_t bounds_cache_slots[1 << BOUNDS_CACHE_SLOT_BITS];

static inline _Atomic uint64_t *bounds_cache_slot(uint64_t key)
{
    const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    return &bounds_cache_slots[key * golden_ratio >> (64 - BOUNDS_CACHE_SLOT_BITS)];
}

static inline bool bounds_cache_slot_holds(uint64_t key, uint64_t address, size_t size)
{
    uint64_t entry = atomic_load_explicit(bounds_cache_slot(key), memory_order_relaxed);
    uint64_t offset = address - (entry >> BOUNDS_CACHE_LENGTH_BITS) * BLOCK_ALIGNMENT;
    uint64_t length = entry & BOUNDS_CACHE_LONGEST;
    return offset < length && size <= length - offset;
}

/* A block's start is filed under its address, and any other address under its page's number. */
static inline bool bounds_cache_holds(uint64_t address, size_t size)
{
    return bounds_cache_slot_holds(address / DRIVER_PAGE, address, size) ||
           bounds_cache_slot_holds(address, address, size);
}

/* Both need the lock of the block's device. It must be forgotten before it is freed. */
void bounds_cache_add_block(struct block *block, uint64_t address);
void bounds_cache_forget_block(struct block *block);

/* For a page that is none of ours. A new segment may lie anywhere, and so ends every entry. */
void bounds_cache_add_page(uint64_t page);
void bounds_cache_forget_pages(uint64_t address, size_t size);
void bounds_cache_clear(void);
