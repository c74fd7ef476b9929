/* A block is pending while the device may use it, and then free; or live again after an error. */
#include "allocator/calls/free.h"

#include <stdlib.h>

#include "allocator/calls/pointer.h"
#include "allocator/device/context.h"
#include "allocator/device/events.h"
#include "allocator/device/process.h"
#include "allocator/handles/handles.h"
#include "allocator/lookup/bounds_cache.h"
#include "allocator/lookup/current.h"
#include "allocator/lookup/owner.h"
#include "allocator/memory/release.h"
#include "allocator/reuse/wait.h"
#include "allocator/unpooled/charges.h"
#include "driver/driver.h"
#include "driver/errors.h"

struct free_call {
    CUdeviceptr address;
    const struct backing *backing; /* what the program says that it is */
    bool on_stream;
    CUstream stream;
};

/* What a free must note before it drops the lock: the context may die, and take the block along. */
struct pending_block {
    struct heap_span range;
    unsigned long long context_id;
    bool had_sync_memops;
};

static struct pending_block begin_free(struct heap *heap, struct block *block)
{
    pool_begin_free(&heap->pool, block);
    return (struct pending_block){heap_span_of_block(heap, block), heap->context->id,
                                  block->sync_memops};
}

/* Hold no lock. */
static void clear_sync_memops(struct pending_block pending, CUresult result)
{
    if (UNLIKELY(pending.had_sync_memops) && result == CUDA_SUCCESS)
        pointer_clear_sync_memops(pending.range.address);
}

/* False where the block has gone with its context. Otherwise a failure has made it live again. */
static bool end_free(struct heap *heap, struct block *block, struct pending_block pending,
                     CUresult result)
{
    bool lives = heap->context->id == pending.context_id;
    if (UNLIKELY(result != CUDA_SUCCESS) && lives)
        pool_cancel_free(&heap->pool, block);
    else
        events_free(pending.range);
    return lives;
}

/* False where the wait has failed, or the block has gone with its context. */
static bool begin_free_and_wait_relock(struct heap *heap, struct block *block, CUresult *result)
{
    struct context *context = heap->context;
    struct device *device = context->device;
    struct inflight inflight;
    struct wait wait = wait_begin(context);
    struct pending_block pending = begin_free(heap, block);
    device_unlock_inflight(device, &inflight);
    *result = wait_as_free_does(&wait, heap);
    clear_sync_memops(pending, *result);
    device_lock_inflight(device, &inflight);
    wait_end(&wait);

    if (!end_free(heap, block, pending, *result))
        return false;
    if (UNLIKELY(*result != CUDA_SUCCESS) && error_is_sticky(*result))
        context->fault = *result;
    return *result == CUDA_SUCCESS;
}

/* The fast path. */
static CUresult free_after_wait_relock(struct heap *heap, struct block *block)
{
    CUresult result;
    if (!begin_free_and_wait_relock(heap, block, &result))
        return result;
    pool_finish_free(&heap->pool, block);
    if (UNLIKELY(release_is_due(heap)))
        release_after_free_relock(heap);
    return CUDA_SUCCESS;
}

/*
 * Every context reaches pinned memory, but the driver's free waits only for the one that allocated.
 * So the block stays pending for the others. Where their work cannot be followed, or too much is
 * pending, it is never reused, and goes back to the driver as it would have.
 */
static SLOW_PATH CUresult free_beside_other_contexts_relock(struct heap *heap, struct block *block)
{
    struct context *context = heap->context;
    const struct usage *usage = heap->pool.usage;
    unsigned long long id = context->id;
    CUresult result;
    bool is_whole;
    if (!begin_free_and_wait_relock(heap, block, &result))
        return result;
    device_unlock(context->device);
    struct async_free *mark = async_free_mark_contexts(context, &is_whole);
    device_lock(context->device);
    if (!context_is(context, id)) {
        free(mark);
        return CUDA_SUCCESS;
    }
    if (!is_whole)
        pool_retire(block);
    if (mark)
        async_free_add(heap, mark, block);
    else
        pool_finish_free(&heap->pool, block);
    if (usage->pending > size_min(usage_cache_cap(usage), usage->host_share))
        async_free_retire_pinned_relock(context->device);
    release_after_free_relock(heap);
    return CUDA_SUCCESS;
}

/* A stream's fault may be another context's, so it is not noted here. */
static SLOW_PATH CUresult free_on_stream_relock(struct heap *heap, struct block *block,
                                                CUstream stream)
{
    struct device *device = heap->context->device;
    struct inflight inflight;
    struct async_free *mark = NULL;
    struct pending_block pending = begin_free(heap, block);
    device_unlock_inflight(device, &inflight);
    CUresult result = async_free_check(stream);
    if (result == CUDA_SUCCESS)
        result = async_free_mark(context_of_stream(stream), stream, &mark);
    clear_sync_memops(pending, result);
    device_lock_inflight(device, &inflight);

    if (!end_free(heap, block, pending, result))
        free(mark);
    else if (mark)
        async_free_add(heap, mark, block);
    else if (result == CUDA_SUCCESS)
        pool_finish_free(&heap->pool, block);
    return result;
}

static CUresult pass_to_driver(struct free_call call)
{
    return call.on_stream ? DRIVER(cuMemFreeAsync, call.address, call.stream)
                          : call.backing->free(call.address);
}

/* The segment leaves the pool first, because the driver may reuse its address at once. */
static SLOW_PATH CUresult free_with_segment_relock(struct heap *heap, struct block *block,
                                                   struct free_call call)
{
    struct context *context = heap->context;
    struct pool *pool = &heap->pool;
    unsigned long long id = context->id;
    struct segment *segment = block->segment;
    struct growth undo = growth_exact(block_requested(block));
    struct inflight inflight;
    struct release_note note;
    events_release_begin(&note, heap_span_of_segment(heap, segment), block_requested(block));
    pool_begin_free(pool, block);
    pool_finish_free(pool, block);
    pool_evict(pool, segment);
    device_unlock_inflight(context->device, &inflight);
    CUresult result = pass_to_driver(call);
    events_release_end(&note, result == CUDA_SUCCESS);
    device_lock_inflight(context->device, &inflight);
    pool_released(pool->usage, segment);

    if (result != CUDA_SUCCESS && context->id == id && growth_reserve(&undo, pool->usage))
        growth_commit(&undo, pool, call.address);
    return result;
}

static CUresult free_block_relock(struct heap *heap, struct block *block, struct free_call call)
{
    if (UNLIKELY(block->in_bounds_cache))
        bounds_cache_forget_block(block);
    if (UNLIKELY(block->kind == SEGMENT_DEDICATED) && !heap_is_spilled(heap))
        return free_with_segment_relock(heap, block, call);
    if (call.backing->kind == KIND_PINNED) {
        context_retire_forked_blocks(heap);
        if (context_count() > 1)
            return free_beside_other_contexts_relock(heap, block);
    }
    if (call.on_stream)
        return free_on_stream_relock(heap, block, call.stream);
    bool may_defer = process_settings()->free == FREE_DEFERRED && heap_is_on_card(heap);
    if (may_defer && deferred_free_relock(heap->context, block))
        return CUDA_SUCCESS;
    return free_after_wait_relock(heap, block);
}

static SLOW_PATH CUresult free_unpooled(struct free_call call)
{
    bool may_be_charged = process_active() && call.address;
    /* Whatever the driver makes of freeing a mapping, it has to see the program's own state. */
    handles_share_range(call.address, 1);
    struct claim *claims = may_be_charged ? charges_take(CLAIM_ADDRESS, call.address, 1) : NULL;
    return charges_settle(claims, pass_to_driver(call));
}

static CUresult free_by_owner(struct free_call call)
{
    struct owner owner;
    if (!process_active() || !call.address || !owner_lock(call.address, &owner))
        return free_unpooled(call);

    /* Never the driver's to judge: at a segment's start it would free all the neighbours too. */
    CUresult result = CUDA_ERROR_INVALID_VALUE;
    if (LIKELY(owner.block && (LIKELY(owner.heap->backing == call.backing) ||
                               owner.heap->backing->kind == call.backing->kind)))
        result = free_block_relock(owner.heap, owner.block, call);
    heap_counters(owner.heap)->frees += result == CUDA_SUCCESS;
    owner_unlock(&owner);
    return result;
}

/* A hit asks the driver nothing, so the context's record must keep a kernel's fault for it. */
static SLOW_PATH void note_if_fault_is_current(CUresult result)
{
    size_t size = 0;
    struct context *context =
        error_is_sticky(result) && process_active() ? context_current() : NULL;
    if (!context || DRIVER(cuMemGetAddressRange_v2, NULL, &size, POINTER_NOWHERE) != result)
        return;
    device_lock(context->device);
    context->fault = result;
    device_unlock(context->device);
}

static CUresult free_as(struct free_call call)
{
    CUresult result = free_by_owner(call);
    if (UNLIKELY(result != CUDA_SUCCESS))
        note_if_fault_is_current(result);
    return result;
}

CUresult free_device(CUdeviceptr address)
{
    return free_as((struct free_call){address, .backing = &backing_device});
}

CUresult free_pinned(void *address)
{
    return free_as((struct free_call){(CUdeviceptr)address, .backing = &backing_pinned});
}

void free_unused_pinned(void *address)
{
    struct owner owner;
    if (!owner_lock((CUdeviceptr)address, &owner))
        return;
    if (owner.block->in_bounds_cache)
        bounds_cache_forget_block(owner.block);
    context_retire_forked_blocks(owner.heap);
    end_free(owner.heap, owner.block, begin_free(owner.heap, owner.block), CUDA_SUCCESS);
    pool_finish_free(&owner.heap->pool, owner.block);
    heap_counters(owner.heap)->frees++;
    owner_unlock(&owner);
}

CUresult free_async(CUdeviceptr address, CUstream stream)
{
    return free_as((struct free_call){address, &backing_device, .on_stream = true, stream});
}

CUresult free_any(void *address)
{
    unsigned type = 0;
    pointer_get_attribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)address);
    return type == CU_MEMORYTYPE_HOST ? free_pinned(address) : free_device((CUdeviceptr)address);
}
