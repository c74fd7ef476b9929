#include "allocator/lookup/bounds_cache.h"

enum {
    SLOTS = 1 << BOUNDS_CACHE_SLOT_BITS,
    /* For a block's in_bounds_cache. */
    CACHED_BY_START = 1,
    CACHED_BY_PAGE = 2
};

_Atomic uint64_t bounds_cache_slots[SLOTS];
static atomic_bool is_used;

static void add(uint64_t key, uint64_t start, uint64_t end)
{
    uint64_t packed_start = start / BLOCK_ALIGNMENT << BOUNDS_CACHE_LENGTH_BITS;
    if ((packed_start >> BOUNDS_CACHE_LENGTH_BITS) * BLOCK_ALIGNMENT != start)
        return;
    if (!is_used)
        is_used = true;
    atomic_store_explicit(bounds_cache_slot(key),
                          packed_start | size_min(end - start, BOUNDS_CACHE_LONGEST),
                          memory_order_relaxed);
}

void bounds_cache_add_block(struct block *block, uint64_t address)
{
    uint64_t end = block->address + block_requested(block);
    if (address == block->address) {
        block->in_bounds_cache |= CACHED_BY_START;
        add(address, address, end);
    } else {
        block->in_bounds_cache |= CACHED_BY_PAGE;
        add(address / DRIVER_PAGE, size_max(block->address, size_round_down(address, DRIVER_PAGE)),
            end);
    }
}

void bounds_cache_add_page(uint64_t page)
{
    add(page / DRIVER_PAGE, page, page + DRIVER_PAGE);
}

static void empty(_Atomic uint64_t *slot)
{
    atomic_store_explicit(slot, 0, memory_order_relaxed);
}

void bounds_cache_forget_pages(uint64_t address, size_t size)
{
    for (uint64_t page = address / DRIVER_PAGE; page * DRIVER_PAGE < address + size; page++)
        empty(bounds_cache_slot(page));
}

SLOW_PATH void bounds_cache_forget_block(struct block *block)
{
    empty(bounds_cache_slot(block->address));
    if (block->in_bounds_cache & CACHED_BY_PAGE)
        bounds_cache_forget_pages(block->address, block->size);
    block->in_bounds_cache = 0;
}

void bounds_cache_clear(void)
{
    if (is_used)
        for (size_t i = 0; i < SLOTS; i++)
            empty(&bounds_cache_slots[i]);
}
