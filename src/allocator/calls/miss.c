#include "allocator/calls/miss.h"

#include "allocator/calls/request.h"
#include "allocator/device/capture.h"
#include "allocator/device/events.h"
#include "allocator/lookup/bounds_cache.h"
#include "allocator/memory/background.h"
#include "allocator/memory/idle.h"
#include "allocator/memory/mapping.h"
#include "allocator/memory/release.h"
#include "allocator/memory/spill_episode.h"
#include "allocator/paging/paging.h"
#include "allocator/unpooled/charges.h"
#include "driver/driver.h"
#include "profile/live/live.h"

struct miss {
    struct ladder ladder; /* first, so that a step can convert it */
    struct request request;
    struct heap *heap;
    unsigned long long context_id;
    bool is_dispensable;
    CUresult error; /* behind a LADDER_ERROR */
    bool unpooled;  /* the driver served it, but the host had no memory for its record */
};

#define MISS_OF(ladder) ((struct miss *)(ladder))

/* The ladder's steps. */

static bool pool_lives(const struct ladder *ladder)
{
    return context_is(MISS_OF(ladder)->heap->context, MISS_OF(ladder)->context_id);
}

static void trim_cache(struct ladder *ladder)
{
    idle_release_before_growth_relock(MISS_OF(ladder)->heap);
}

static CUresult take_segment(struct miss *miss, CUdeviceptr *segment, size_t size)
{
    const struct heap *heap = miss->heap;
    struct device *device = miss->request.device;
    struct inflight inflight;
    CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
    device_unlock_inflight(device, &inflight);
    bool is_refused = heap_is_on_card(heap) && pages_are_used(device) && !capture_any_open() &&
                      pages_need_the_room(device, size, driver_used_on_card());
    /* The program's call has been found legal; a capture that began since is not ours to break. */
    if (!is_refused)
        result = IN_RELAXED_MODE(heap->backing->allocate(segment, size, heap->flags));
    device_lock_inflight(device, &inflight);
    return result == CUDA_SUCCESS && !pool_lives(&miss->ladder) ? CUDA_ERROR_CONTEXT_IS_DESTROYED
                                                                : result;
}

static void ready_range(struct ladder *ladder)
{
    mapping_ready_relock(MISS_OF(ladder)->heap);
    bounds_cache_clear();
}

static enum ladder_outcome outcome_of(CUresult result)
{
    if (result == CUDA_SUCCESS)
        return LADDER_SUCCESS;
    return result == CUDA_ERROR_OUT_OF_MEMORY ? LADDER_OUT_OF_MEMORY : LADDER_ERROR;
}

static enum ladder_outcome ask_driver(struct ladder *ladder)
{
    struct miss *miss = MISS_OF(ladder);
    struct growth *growth = &ladder->attempt->growth;
    if (growth->kind == SEGMENT_MAPPED && pool_lives(ladder))
        return outcome_of(miss->error = mapping_grow_relock(miss->heap, growth));
    if (growth->kind == SEGMENT_MAPPED) {
        growth_cancel(growth, ladder->pool->usage);
        return outcome_of(miss->error = CUDA_ERROR_CONTEXT_IS_DESTROYED);
    }
    size_t size = growth->kind == SEGMENT_DEDICATED ? growth->request : growth->size;
    CUdeviceptr segment = 0;
    uint64_t began = events_clock();
    if ((miss->error = take_segment(miss, &segment, size)) != CUDA_SUCCESS) {
        growth_cancel(growth, ladder->pool->usage);
        return outcome_of(miss->error);
    }

    bounds_cache_clear();
    enum growth_outcome outcome = growth_commit(growth, ladder->pool, segment);
    miss->unpooled = outcome == GROWTH_NO_HOST_MEMORY;
    if (!miss->unpooled)
        events_segment_alloc((struct heap_span){miss->heap, segment, growth->size}, began);
    if (miss->unpooled && heap_is_spilled(miss->heap)) {
        release_unrecorded_relock(miss->heap, segment);
        return LADDER_OUT_OF_MEMORY;
    }
    /* With no record of it, the program would be left with the whole segment. */
    if (miss->unpooled && size != growth->request)
        release_unrecorded_relock(miss->heap, segment);
    else if (outcome != GROWTH_KEPT)
        ladder->address = segment;
    return LADDER_SUCCESS;
}

static bool apply(void *ladder, enum remedy remedy)
{
    return !MISS_OF(ladder)->is_dispensable &&
           remedies_apply_relock(&MISS_OF(ladder)->request, remedy);
}

/* Around the ladder. */

static void begin_miss(struct miss *miss, struct heap *heap, unsigned long long context_id,
                       const struct block_request *wanted)
{
    static const struct ladder_steps steps = {trim_cache, ready_range, ask_driver, pool_lives,
                                              apply};
    struct device *device = heap->context->device;
    bool is_on_card = heap_is_on_card(heap);
    bool can_be_paged = is_on_card && pages_are_used(device) && usage_maps(heap->pool.usage) &&
                        wanted->size > DRIVER_PAGE && !wanted->dedicated;
    *miss = (struct miss){
        .ladder = {&steps, &heap->pool, wanted->size, is_on_card ? device->capacity : 0,
                   wanted->dedicated, .attempt = &miss->request.attempt},
        .request = {device, heap->backing->kind, wanted->size, heap->pool.usage,
                    .maybe_elsewhere = heap->backing->kind == KIND_PINNED, .can_spill = is_on_card,
                    .can_be_paged = can_be_paged, .wait_until = wanted->wait_until,
                    .state_before = usage_settled_state(heap->pool.usage)},
        .heap = heap,
        .context_id = context_id,
        .is_dispensable = wanted->dispensable};
}

/* False too where the range has run out of addresses, or has gone out of use. */
static bool spill_in_pages_relock(struct miss *miss)
{
    struct heap *heap = miss->heap;
    struct device *device = miss->request.device;
    const struct block *block = NULL;
    if (device->ledger.spilled.cached > 0)
        release_cache_relock(device, &device->ledger.spilled);
    do
        ready_range(&miss->ladder);
    while (pool_lives(&miss->ladder) && heap->pool.range && usage_maps(heap->pool.usage) &&
           !(block = pool_take(&heap->pool, miss->request.size)) &&
           !free_index_best_fit(&heap->pool.free_index, SEGMENT_MAPPED, miss->request.size) &&
           mapping_grow_on_host_relock(heap, miss->request.size));
    miss->ladder.address = block ? block->address : 0;
    return miss->request.attempt.spilled = block;
}

/* From the context's heap of host memory, which the miss then becomes one of. */
static bool spill_in_segment_relock(struct miss *miss)
{
    struct miss on_host;
    struct heap *heap =
        pool_lives(&miss->ladder) ? context_heap(miss->heap->context, &backing_spilled, 0) : NULL;
    if (!heap)
        return false;
    begin_miss(&on_host, heap, miss->context_id,
               &(struct block_request){.size = miss->request.size});
    ledger_update_peaks(&miss->request.device->ledger);
    const struct block *block = pool_take(&heap->pool, miss->request.size);
    if (!block && ladder_run(&on_host.ladder) != LADDER_SUCCESS) {
        remedies_note_unspilled(&miss->request);
        return false;
    }
    miss->ladder.address = block ? block->address : on_host.ladder.address;
    miss->heap = heap;
    return miss->request.attempt.spilled = true;
}

/* Memory that cannot move is no use in a capture, whose graph would be slow for good. */
static bool spill_relock(struct miss *miss)
{
    if (miss->request.can_be_paged && spill_in_pages_relock(miss))
        return true;
    if (!miss->request.can_be_paged || !capture_any_open())
        return spill_in_segment_relock(miss);
    remedies_note_unspilled(&miss->request);
    return false;
}

static CUresult run_ladder(struct miss *miss)
{
    const struct attempt *attempt = &miss->request.attempt;
    bool is_on_card = heap_is_on_card(miss->heap);
    enum ladder_outcome outcome = ladder_run(&miss->ladder);
    if (outcome == LADDER_ERROR)
        return miss->error;
    if (outcome != LADDER_SUCCESS &&
        !(attempt_has_had(attempt, REMEDY_HOST_MEMORY) && spill_relock(miss)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (is_on_card && attempt->applied)
        miss->request.device->last_rescue = *attempt;
    if (!miss->unpooled)
        events_alloc(miss->heap, pool_block_at(&miss->heap->pool, miss->ladder.address), false);
    return CUDA_SUCCESS;
}

static SLOW_PATH CUresult grow_unlock(struct heap *heap, unsigned long long context_id,
                                      const struct block_request *wanted, CUdeviceptr *address)
{
    struct device *device = heap->context->device;
    struct miss miss;
    begin_miss(&miss, heap, context_id, wanted);
    CUresult result = run_ladder(&miss);
    heap_counters(heap)->failures += result != CUDA_SUCCESS && !wanted->dispensable;
    if (heap->pool.usage->held > heap->pool.usage->most_held)
        context_measure_card_relock(heap->context);
    events_sample_card_relock(heap->context);
    device_unlock(device);

    *address = miss.ladder.address;
    if (result == CUDA_SUCCESS) {
        paging_note_block(heap, *address, wanted->size);
        background_watch(device);
    }
    if (miss.request.attempt.spilled)
        episode_note_spill(device,
                           heap_is_spilled(miss.heap)
                               ? live_cache_of(KIND_DEVICE, remedies_caller_of(&miss.request))
                               : FRAMEWORK_NONE);
    if (miss.unpooled) {
        MESSAGE_ONCE("out of host memory; some allocations bypass the pool and its limit");
        charges_note_bypass(heap->context, heap->backing->kind, *address, wanted->size);
    }
    return wanted->dispensable ? result : request_report(&miss.request, result);
}

static struct block *take(struct heap *heap, unsigned long long context_id,
                          const struct block_request *request)
{
    bool may_reuse = !request->dedicated && context_is(heap->context, context_id);
    return may_reuse ? pool_take(&heap->pool, request->size) : NULL;
}

/* A block whose earlier free can be settled without a wait. */
static struct block *take_after_settling(struct heap *heap, unsigned long long context_id,
                                         const struct block_request *request)
{
    struct context *context = heap->context;
    deferred_settle_relock(context, SETTLE_BY_ORDERING);
    struct block *block = take(heap, context_id, request);
    /* Other threads may have taken what was settled, and freed more. */
    if (!block && deferred_settle_relock(context, SETTLE_BY_ORDERING))
        block = take(heap, context_id, request);
    if (block)
        return block;
    /* Even where this thread settles nothing, another may while the lock is dropped. */
    async_free_collect_relock(context);
    return take(heap, context_id, request);
}

SLOW_PATH CUresult miss_serve_unlock(struct heap *heap, unsigned long long context_id,
                                     const struct block_request *request, CUdeviceptr *address)
{
    struct context *context = heap->context;
    CUresult result = context->fault;
    struct block *block = NULL;
    if (result == CUDA_SUCCESS) {
        block = take_after_settling(heap, context_id, request);
        if (!block)
            return grow_unlock(heap, context_id, request, address);
        heap_counters(heap)->hits++;
        events_alloc(heap, block, true);
    }
    heap_counters(heap)->failures += result != CUDA_SUCCESS && !request->dispensable;
    *address = block ? block->address : 0;
    device_unlock(context->device);
    if (block)
        paging_note_block(heap, *address, request->size);
    return result;
}
