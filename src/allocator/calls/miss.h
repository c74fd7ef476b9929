/* An allocation that found no free block: pending frees first, and then the ladder's steps. */
#pragma once

#include "allocator/device/context.h"

struct block_request {
    size_t size;
    bool pinned;
    unsigned pinned_flags;
    bool dedicated;      /* a segment of its own, which leaves with it */
    bool dispensable;    /* pinned memory of our own, which gets no remedy and may fail unseen */
    uint64_t wait_until; /* for a free, in place of failing */
};

/*
 * Needs the device's lock, and returns without it. `context_id` is the id that the heap's context
 * had when it was found. `*address` is 0 after a failure.
 */
CUresult miss_serve_unlock(struct heap *heap, unsigned long long context_id,
                           const struct block_request *request, CUdeviceptr *address);
