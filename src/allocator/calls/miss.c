#include "allocator/calls/miss.h"

#include "allocator/calls/oom_report.h"
#include "allocator/device/events.h"
#include "allocator/device/process.h"
#include "allocator/lookup/range_cache.h"
#include "allocator/mapping/mapping.h"
#include "allocator/reclaim/background.h"
#include "allocator/reclaim/frameworks.h"
#include "allocator/reclaim/headroom.h"
#include "allocator/reclaim/idle.h"
#include "allocator/reclaim/quiet.h"
#include "allocator/reclaim/release.h"
#include "allocator/reclaim/retained.h"
#include "allocator/spill/handles.h"
#include "allocator/spill/permit.h"
#include "allocator/spill/spell.h"
#include "allocator/unpooled/charges.h"
#include "driver/driver.h"

/* For an allocation that waits. */
#define PAUSE_BETWEEN_FLUSHES (250 * MILLISECOND)

struct miss {
    struct ladder ladder; /* first, so that a step can convert it */
    struct heap *heap;
    struct device *device;
    struct heap *spilled_to; /* where that was tried */
    unsigned long long context_id;
    uint64_t wait_until;
    uint64_t next_flush_at;
    size_t cut;     /* bytes freed that way */
    CUresult error; /* behind a LADDER_ERROR */
    bool unpooled;  /* the driver served it, but the host had no memory for its record */
};

#define MISS_OF(ladder) ((struct miss *)(ladder))

static enum event_cause cause_of(const struct miss *miss)
{
    if (!heap_is_on_card(miss->heap))
        return CAUSE_HOST;
    return miss->ladder.attempt.limit_refused ? CAUSE_LIMIT : CAUSE_CARD;
}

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
    struct inflight inflight;
    device_unlock_inflight(miss->device, &inflight);
    /* The program's call has been found legal; a capture that began since is not ours to break. */
    CUresult result = IN_RELAXED_MODE(heap->backing->allocate(segment, size, heap->flags));
    device_lock_inflight(miss->device, &inflight);
    return result == CUDA_SUCCESS && !pool_lives(&miss->ladder) ? CUDA_ERROR_CONTEXT_IS_DESTROYED
                                                                : result;
}

static void ready_range(struct ladder *ladder)
{
    mapping_ready_relock(MISS_OF(ladder)->heap);
    range_cache_clear();
}

/* The request, and more in each further round, which soon comes to all. */
static size_t cut_handles(struct ladder *ladder)
{
    size_t wanted = size_max(ladder->request, 4 * MISS_OF(ladder)->cut);
    size_t freed = quiet_cut_relock(MISS_OF(ladder)->device, wanted);
    MISS_OF(ladder)->cut += freed;
    return freed;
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
    struct growth *growth = &ladder->attempt.growth;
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

    range_cache_clear();
    enum growth_outcome outcome = growth_commit(growth, ladder->pool, segment);
    miss->unpooled = outcome == GROWTH_NO_HOST_MEMORY;
    if (!miss->unpooled)
        events_segment_alloc((struct heap_range){miss->heap, segment, growth->size}, began);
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

static void note_retry(const struct ladder *ladder, enum ladder_remedy remedy)
{
    static const enum event_step logged_as[] = {[REMEDY_SMALLER_SEGMENT] = STEP_SMALLER,
                                                [REMEDY_OWN_CACHE] = STEP_CACHE,
                                                [REMEDY_FRAMEWORKS] = STEP_FRAMEWORKS,
                                                [REMEDY_NEIGHBOURS] = STEP_NEIGHBOURS};
    const struct miss *miss = MISS_OF(ladder);
    events_retry(miss->device, miss->heap->backing->kind, ladder->attempt.growth.size,
                 cause_of(miss), logged_as[remedy]);
}

static void finish_frees(struct ladder *ladder)
{
    release_finish_frees_relock(MISS_OF(ladder)->device);
}

static size_t release_own_cache(struct ladder *ladder)
{
    struct device *device = MISS_OF(ladder)->device;
    size_t bytes = release_cache_relock(device, ladder->pool->usage);
    if (ladder->attempt.limit_refused)
        retained_release_relock(device, ladder->attempt.growth.size);
    return bytes;
}

static bool ask_own_framework(struct ladder *ladder)
{
    struct miss *miss = MISS_OF(ladder);
    if (!heap_is_on_card(miss->heap) || clock_now() < miss->next_flush_at)
        return false;
    device_unlock(miss->device);
    bool any = frameworks_reclaim_askers_own(miss->device, ladder->request);
    device_lock(miss->device);
    return any;
}

static bool ask_frameworks(struct ladder *ladder)
{
    struct miss *miss = MISS_OF(ladder);
    if (!heap_is_on_card(miss->heap) || clock_now() < miss->next_flush_at)
        return false;
    bool any = frameworks_reclaim_relock(miss->device, KIND_DEVICE, ladder->request);
    miss->next_flush_at = clock_now() + PAUSE_BETWEEN_FLUSHES;
    return any;
}

static bool ask_neighbours(struct ladder *ladder)
{
    struct device *device = MISS_OF(ladder)->device;
    device_unlock(device);
    bool any = neighbours_ask(shared_folder().path, device->card,
                              !frameworks_asker_will_retry(KIND_DEVICE));
    device_lock(device);
    return any;
}

/* The program's own wish to wait counts only while some thread has anything to free. */
static uint64_t deadline_of(struct ladder *ladder)
{
    const struct usage *usage = ladder->pool->usage;
    struct attempt *attempt = &ladder->attempt;
    if (!attempt->rescue_began)
        attempt->rescue_began = clock_now();
    bool could_ever_fit = ladder->request <= size_min(ladder->capacity, usage->policy.limit);
    bool may_be_freed = usage->live + usage->pending + usage->unpooled + usage->reserved > 0;
    uint64_t wait = could_ever_fit ? process_settings()->oom_wait : 0;
    return size_max(attempt->rescue_began + size_min(wait, UINT64_MAX - attempt->rescue_began),
                    may_be_freed ? MISS_OF(ladder)->wait_until : 0);
}

static bool pause_before(struct ladder *ladder, uint64_t deadline)
{
    struct device *device = MISS_OF(ladder)->device;
    uint64_t left = size_left(deadline, clock_now());
    if (left == 0)
        return false;
    device_unlock(device);
    clock_sleep(size_min(MISS_POLL_INTERVAL, left));
    device_lock(device);
    ladder->attempt.waited = clock_now() - ladder->attempt.rescue_began;
    return true;
}

static size_t release_spilled_cache(struct ladder *ladder)
{
    return handles_release_all_spilled_relock(MISS_OF(ladder)->device);
}

static const struct ladder_steps steps_on_host = {.trim_cache = trim_cache,
                                                  .ask_driver = ask_driver,
                                                  .release_cache = release_spilled_cache,
                                                  .pool_lives = pool_lives,
                                                  .finish_frees = finish_frees};

/* The context's heap of spilled memory has a short ladder of its own. 0 where that fails. */
static CUdeviceptr take_spilled_relock(const struct miss *miss, struct heap *heap)
{
    struct miss on_host = {.ladder = {&steps_on_host, &heap->pool, .request = miss->ladder.request},
                           .heap = heap,
                           .device = miss->device,
                           .context_id = miss->context_id};
    device_update_peaks(miss->device);
    const struct block *block = pool_take(&heap->pool, miss->ladder.request);
    if (block)
        return block->address;
    return ladder_run(&on_host.ladder) == LADDER_SUCCESS ? on_host.ladder.address : 0;
}

static bool spill(struct ladder *ladder)
{
    struct miss *miss = MISS_OF(ladder);
    device_unlock(miss->device);
    bool is_permitted = permit_spill(miss->device, KIND_DEVICE, ladder->request);
    device_lock(miss->device);
    if (is_permitted && pool_lives(ladder))
        miss->spilled_to = context_heap(miss->heap->context, &backing_spilled, 0);
    if (miss->spilled_to)
        ladder->address = take_spilled_relock(miss, miss->spilled_to);
    return ladder->address != 0;
}

static const struct ladder_steps steps = {.trim_cache = trim_cache,
                                          .ask_driver = ask_driver,
                                          .release_cache = release_own_cache,
                                          .ready_range = ready_range,
                                          .cut_handles = cut_handles,
                                          .spill = spill,
                                          .pool_lives = pool_lives,
                                          .note_retry = note_retry,
                                          .finish_frees = finish_frees,
                                          .ask_own_framework = ask_own_framework,
                                          .ask_frameworks = ask_frameworks,
                                          .ask_neighbours = ask_neighbours,
                                          .deadline = deadline_of,
                                          .pause_before = pause_before};

/* Around the ladder. */

static CUresult run_ladder(struct miss *miss)
{
    const struct attempt *attempt = &miss->ladder.attempt;
    enum ladder_outcome outcome = ladder_run(&miss->ladder);
    if (outcome != LADDER_SUCCESS)
        return outcome == LADDER_ERROR ? miss->error : CUDA_ERROR_OUT_OF_MEMORY;
    if (heap_is_on_card(miss->heap) && (attempt->asks > 1 || attempt->reclaimed))
        miss->device->last_rescue = *attempt;
    struct heap *heap = attempt->spilled ? miss->spilled_to : miss->heap;
    if (!miss->unpooled)
        events_alloc(heap, pool_block_at(&heap->pool, miss->ladder.address), false);
    return CUDA_SUCCESS;
}

/* Hold no lock. */
static void report(const struct miss *miss, CUresult result)
{
    const struct ladder *ladder = &miss->ladder;
    if (ladder->attempt.spilled)
        spell_note_spill(miss->device, KIND_DEVICE);
    else if (miss->spilled_to)
        permit_explain_failure(miss->device, ladder->request);
    if (result == CUDA_ERROR_OUT_OF_MEMORY && heap_is_on_card(miss->heap))
        oom_report(miss->device, (struct refusal){KIND_DEVICE, ladder->request, cause_of(miss),
                                                  &ladder->attempt});
    if (!miss->unpooled)
        return;
    MESSAGE_ONCE("out of host memory; some allocations bypass the pool and its limit");
    charges_note_bypass(miss->heap->context, miss->heap->backing->kind, ladder->address,
                        ladder->request);
}

static SLOW_PATH CUresult grow_unlock(struct heap *heap, unsigned long long context_id,
                                      const struct request *request, CUdeviceptr *address)
{
    struct device *device = heap->context->device;
    struct miss miss = {.ladder = {.steps = &steps,
                                   .pool = &heap->pool,
                                   .request = request->size,
                                   .capacity = heap_is_on_card(heap) ? device->capacity : 0,
                                   .dedicated = request->dedicated},
                        .heap = heap,
                        .device = device,
                        .context_id = context_id,
                        .wait_until = request->wait_until};
    CUresult result = run_ladder(&miss);
    heap_counters(heap)->failures += result != CUDA_SUCCESS && !request->dispensable;
    if (heap->pool.usage->held > heap->pool.usage->most_held)
        headroom_measure_relock(heap->context);
    events_sample_card_relock(heap->context);
    device_unlock(device);

    if (result == CUDA_SUCCESS)
        background_watch(device);
    report(&miss, result);
    *address = miss.ladder.address;
    return result;
}

static struct block *take(struct heap *heap, unsigned long long context_id,
                          const struct request *request)
{
    bool may_reuse = !request->dedicated && context_is(heap->context, context_id);
    return may_reuse ? pool_take(&heap->pool, request->size) : NULL;
}

/* A block whose earlier free can be settled without a wait. */
static struct block *take_after_settling(struct heap *heap, unsigned long long context_id,
                                         const struct request *request)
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
                                     const struct request *request, CUdeviceptr *address)
{
    struct context *context = heap->context;
    CUresult result = context->fault;
    struct block *block = NULL;
    if (result == CUDA_SUCCESS) {
        block = take_after_settling(heap, context_id, request);
        if (!block)
            return grow_unlock(heap, context_id, request, address);
        events_hit(heap, block);
    }
    heap_counters(heap)->failures += result != CUDA_SUCCESS && !request->dispensable;
    *address = block ? block->address : 0;
    device_unlock(context->device);
    return result;
}
