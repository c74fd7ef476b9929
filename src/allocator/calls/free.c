/* One free: the block is pending while the device may use it, and live again after an error. */
#include <stdlib.h>

#include "allocator/calls/memory.h"
#include "allocator/calls/pointer.h"
#include "allocator/device/events.h"
#include "allocator/device/process.h"
#include "allocator/lookup/owner.h"
#include "allocator/reclaim/release.h"
#include "allocator/reuse/async_free.h"
#include "allocator/reuse/deferred.h"
#include "allocator/reuse/wait.h"
#include "allocator/unpooled/charges.h"
#include "driver/driver.h"
#include "driver/errors.h"

struct free_call {
    CUdeviceptr address;
    bool pinned;
    bool on_stream;
    CUstream stream;
};

static CUresult pass_to_driver(const struct free_call *call)
{
    if (call->pinned)
        return DRIVER(cuMemFreeHost, (void *)call->address);
    return call->on_stream ? DRIVER(cuMemFreeAsync, call->address, call->stream)
                           : DRIVER(cuMemFree_v2, call->address);
}

/* Gives a mark where the block must stay pending after the call has returned. */
static CUresult order_on_stream(CUstream stream, struct async_free **mark)
{
    CUresult result = async_free_check(stream);
    return result == CUDA_SUCCESS ? async_free_mark(stream, mark) : result;
}

static struct range range_of_block(const struct owner *owner)
{
    return (struct range){owner->context, owner->pool, owner->block->address,
                          block_requested(owner->block)};
}

/* Needs the device's lock, and drops it for the wait. */
static CUresult free_to_pool(const struct owner *owner, const struct free_call *call)
{
    struct context *context = owner->context;
    struct block *block = owner->block;
    struct range range = range_of_block(owner);
    bool had_sync_memops = block->sync_memops;
    unsigned long long id = context->id;
    struct async_free *mark = NULL;
    struct inflight inflight;
    struct wait wait = call->on_stream ? (struct wait){0} : wait_begin(context);
    pool_begin_free(owner->pool, block);
    device_unlock_inflight(context->device, &inflight);
    CUresult result = call->on_stream ? order_on_stream(call->stream, &mark)
                                      : wait_as_free_does(&wait, owner->pool);
    if (had_sync_memops && result == CUDA_SUCCESS)
        pointer_clear_sync_memops(call->address);
    device_lock_inflight(context->device, &inflight);
    wait_end(&wait);

    if (result == CUDA_SUCCESS || context->id != id)
        events_free(range);
    if (context->id != id) {
        free(mark); /* the context died meanwhile, and took the block with it */
    } else if (result != CUDA_SUCCESS) {
        pool_cancel_free(owner->pool, block);
        /* A stream's fault may be another context's. */
        if (!call->on_stream && error_is_sticky(result))
            context->fault = result;
    } else if (mark) {
        async_free_add(context, mark, block);
    } else {
        pool_finish_free(owner->pool, block);
        if (!call->on_stream) {
            release_collect_frees(context);
            release_surplus(context, owner->pool);
        }
    }
    return result;
}

/* The segment leaves the pool first, because the driver may reuse its address at once. */
static CUresult free_to_driver(const struct owner *owner, const struct free_call *call)
{
    struct context *context = owner->context;
    struct pool *pool = owner->pool;
    struct block *block = owner->block;
    unsigned long long id = context->id;
    struct segment *segment = block->segment;
    struct growth undo = growth_exact(block_requested(block));
    struct inflight inflight;
    struct release_note note;
    events_release_begin(&note, (struct range){context, pool, segment->address, segment->size},
                         block_requested(block));
    pool_begin_free(pool, block);
    pool_finish_free(pool, block);
    pool_evict(pool, segment);
    device_unlock_inflight(context->device, &inflight);
    CUresult result = pass_to_driver(call);
    events_release_end(&note, result == CUDA_SUCCESS);
    device_lock_inflight(context->device, &inflight);
    pool_released(pool->usage, segment);

    if (result != CUDA_SUCCESS && context->id == id && growth_reserve(&undo, pool->usage))
        growth_commit(&undo, pool, call->address);
    return result;
}

static CUresult free_block(const struct owner *owner, const struct free_call *call)
{
    if (owner->block->kind == SEGMENT_DEDICATED)
        return free_to_driver(owner, call);
    bool may_defer = process_settings()->free == FREE_DEFERRED && !call->pinned && !call->on_stream;
    if (!may_defer || !deferred_free(owner->context, owner->block))
        return free_to_pool(owner, call);
    events_free(range_of_block(owner));
    return CUDA_SUCCESS;
}

static CUresult free_unpooled(const struct free_call *call)
{
    struct claim *claims = charges_take(CLAIM_ADDRESS, call->address, 1);
    return charges_settle(claims, pass_to_driver(call));
}

static CUresult free_by_owner(const struct free_call *call)
{
    struct owner owner;
    if (!process_active() || !call->address)
        return pass_to_driver(call);
    if (!owner_lock(call->address, &owner))
        return free_unpooled(call);

    /* Never the driver's to judge: at a segment's start it would free all the neighbours too. */
    CUresult result = CUDA_ERROR_INVALID_VALUE;
    if (owner.block && call->pinned == context_pool_is_pinned(owner.context, owner.pool))
        result = free_block(&owner, call);
    context_counters(owner.context, owner.pool)->frees += result == CUDA_SUCCESS;
    device_unlock(owner.context->device);
    return result;
}

static CUresult free_noting_fault(const struct free_call *call)
{
    CUresult result = free_by_owner(call);
    if (result != CUDA_SUCCESS)
        fault_note_if_current(result);
    return result;
}

CUresult memory_free(CUdeviceptr address)
{
    return free_noting_fault(&(struct free_call){.address = address});
}

CUresult memory_free_async(CUdeviceptr address, CUstream stream)
{
    return free_noting_fault(&(struct free_call){address, .on_stream = true, .stream = stream});
}

CUresult memory_free_pinned(void *address)
{
    return free_noting_fault(&(struct free_call){(CUdeviceptr)address, .pinned = true});
}

CUresult memory_free_any(void *address)
{
    unsigned type = 0;
    DRIVER(cuPointerGetAttribute, &type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)address);
    return free_noting_fault(
        &(struct free_call){(CUdeviceptr)address, .pinned = type == CU_MEMORYTYPE_HOST});
}
