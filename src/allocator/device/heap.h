/* A pool, with the context that owns it and the kind of memory that backs it. */
#pragma once

#include "allocator/device/backing.h"
#include "pool/pool.h"

/* Never freed, like its context's record. The device's lock guards `next` and the pool. */
struct heap {
    struct context *context;
    const struct backing *backing;
    unsigned flags;                /* for the backing's allocations */
    unsigned forks_seen;           /* see context_retire_forked_blocks */
    struct heap *next;             /* of the same context; the list only grows */
    _Atomic CUdeviceptr addresses; /* of its mapped segment, kept for later contexts too; or 0 */
    bool is_changing;              /* a thread is at its handles */
    bool has_handles_on_host;
    struct pool pool; /* its `usage` is the device's for this kind of memory */
};

static inline bool heap_is_on_card(const struct heap *heap)
{
    return heap->backing->is_on_card;
}

static inline bool heap_is_spilled(const struct heap *heap)
{
    return heap->backing->is_spilled;
}

static inline struct counters *heap_counters(const struct heap *heap)
{
    return &heap->pool.usage->counters;
}

/* A block or a segment. */
struct heap_span {
    const struct heap *heap;
    CUdeviceptr address;
    size_t size;
};

static inline struct heap_span heap_span_of_block(const struct heap *heap,
                                                  const struct block *block)
{
    return (struct heap_span){heap, block->address, block_requested(block)};
}

static inline struct heap_span heap_span_of_segment(const struct heap *heap,
                                                    const struct segment *segment)
{
    return (struct heap_span){heap, segment->address, segment->size};
}
