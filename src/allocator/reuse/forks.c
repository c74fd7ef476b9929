#include "allocator/reuse/forks.h"

#include "allocator/device/process.h"

void forks_retire_live_blocks(struct heap *heap)
{
    ASSERT_LOCKED(&heap->context->device->lock);
    unsigned forks = process_fork_count();
    if (heap->forks_seen != forks)
        pool_mark_forked(&heap->pool);
    heap->forks_seen = forks;
}
