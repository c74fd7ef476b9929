/* One allocation: a hit, or else growth, and the ladder that ends in a rescue or a failure. */
#include "base/clock.h"
#include "device/async_free.h"
#include "device/capture.h"
#include "device/memory.h"
#include "device/process.h"
#include "device/release.h"
#include "device/report.h"
#include "driver/driver.h"

enum {
    /* Other threads may refill the cache as we empty it; a hopeless request must still end. */
    MOST_RECLAIMS = 8
};

#define OOM_POLL_INTERVAL (2 * MILLISECOND)

/* The functions that take one run with the device locked, and drop the lock around the driver. */
struct allocation {
    struct context *context;
    unsigned long long context_id;
    size_t size;
    CUdeviceptr address; /* 0 until served */
    bool unpooled;
    struct attempt attempt;
};

/* Another thread can destroy the context whenever the lock is dropped. */
static bool context_lives(const struct allocation *allocation)
{
    return allocation->context_id != 0 && allocation->context->id == allocation->context_id;
}

static bool take(struct allocation *allocation, struct block *(*place)(struct pool *, size_t))
{
    if (!context_lives(allocation))
        return false;
    struct block *block = place(&allocation->context->pool, allocation->size);
    if (block)
        allocation->address = block->address;
    return block != NULL;
}

/* Asks the limit, then the card, for the segment that the ladder has come to. */
static CUresult ask(struct allocation *allocation)
{
    struct device *device = allocation->context->device;
    struct attempt *attempt = &allocation->attempt;
    struct growth *growth = &attempt->growth;
    attempt->asks++;
    attempt->limit_refused = !growth_reserve(growth, &device->ledger);
    if (attempt->limit_refused)
        return CUDA_ERROR_OUT_OF_MEMORY;

    size_t size = growth->kind == SEGMENT_DEDICATED ? growth->request : growth->size;
    CUdeviceptr segment = 0;
    struct errand errand;
    device_start_errand(device, &errand);
    /* The program's call has been found legal; a capture that began since is not ours to break. */
    CUstreamCaptureMode mode = driver_relax_capture_mode();
    CUresult result = DRIVER(cuMemAlloc_v2, &segment, size);
    driver_restore_capture_mode(mode);
    device_finish_errand(device, &errand);
    if (result == CUDA_SUCCESS && !context_lives(allocation))
        result = CUDA_ERROR_CONTEXT_IS_DESTROYED;
    if (result != CUDA_SUCCESS) {
        growth_cancel(growth, &device->ledger);
        return result;
    }

    enum growth_outcome outcome = growth_commit(growth, &allocation->context->pool, segment);
    allocation->unpooled = outcome == GROWTH_NO_HOST_MEMORY;
    if (outcome != GROWTH_KEPT)
        allocation->address = segment;
    return CUDA_SUCCESS;
}

/* Finishes pending frees and releases the cache. True where a freed block served the request. */
static bool reclaim(struct allocation *allocation)
{
    struct device *device = allocation->context->device;
    allocation->attempt.reclaimed = true;
    release_finish_frees(device);
    if (take(allocation, pool_take))
        return true;
    allocation->attempt.released += release_cache(device);
    return false;
}

static CUresult reclaim_and_ask(struct allocation *allocation)
{
    const struct ledger *ledger = &allocation->context->device->ledger;
    for (int round = 0; round < MOST_RECLAIMS; round++) {
        if (reclaim(allocation))
            return CUDA_SUCCESS;
        CUresult result = ask(allocation);
        if (result != CUDA_ERROR_OUT_OF_MEMORY)
            return result;
        if (!ledger_may_shrink(ledger))
            break;
    }
    /* The budget is there to prevent failures, so it must not cause one. */
    return take(allocation, pool_take_anywhere) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult rescue(struct allocation *allocation)
{
    struct device *device = allocation->context->device;
    bool could_ever_fit =
        allocation->size <= size_min(device->capacity, device->ledger.policy.limit);
    uint64_t patience = could_ever_fit ? process_settings()->oom_wait : 0;
    uint64_t start = clock_now();
    for (;;) {
        CUresult result = reclaim_and_ask(allocation);
        uint64_t elapsed = clock_now() - start;
        if (result != CUDA_ERROR_OUT_OF_MEMORY || elapsed >= patience)
            return result;
        device_unlock(device);
        clock_sleep(size_min(OOM_POLL_INTERVAL, patience - elapsed));
        device_lock(device);
        allocation->attempt.waited = clock_now() - start;
    }
}

static CUresult grow(struct allocation *allocation)
{
    struct device *device = allocation->context->device;
    struct attempt *attempt = &allocation->attempt;
    *attempt =
        (struct attempt){.growth = growth_plan(&allocation->context->pool, allocation->size)};

    CUresult result = ask(allocation);
    while (result == CUDA_ERROR_OUT_OF_MEMORY &&
           growth_step_down(&attempt->growth, &device->ledger.policy))
        result = ask(allocation);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        result = rescue(allocation);

    device->counters.retries += attempt->asks - 1;
    if (result == CUDA_SUCCESS && (attempt->asks > 1 || attempt->reclaimed))
        device->last_rescue = *attempt;
    return result;
}

static CUresult serve(struct allocation *allocation)
{
    struct context *context = allocation->context;
    struct counters *counters = &context->device->counters;
    counters->allocations++;
    if (context->fault != CUDA_SUCCESS)
        return context->fault;
    if (take(allocation, pool_take) ||
        (async_free_collect(context) && take(allocation, pool_take))) {
        counters->hits++;
        return CUDA_SUCCESS;
    }
    /* Twice, where the first growth was the initial segment and the request is small. */
    CUresult result = CUDA_SUCCESS;
    while (result == CUDA_SUCCESS && !allocation->address)
        result = grow(allocation);
    return result;
}

/* A capture forbids a null free exactly where it forbids an allocation, and that never waits. */
static CUresult check_captures(void)
{
    return capture_any_open() ? DRIVER(cuMemFree_v2, 0) : CUDA_SUCCESS;
}

CUresult memory_allocate(CUdeviceptr *address, size_t size)
{
    struct context *context = process_is_pooling() && address && size ? context_current() : NULL;
    if (!context)
        return DRIVER(cuMemAlloc_v2, address, size);

    struct allocation allocation = {.context = context, .context_id = context->id, .size = size};
    CUresult result = check_captures();
    if (result == CUDA_SUCCESS) {
        device_lock(context->device);
        result = serve(&allocation);
        context->device->counters.failures += result != CUDA_SUCCESS;
        device_unlock(context->device);
    }

    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        report_out_of_memory(context->device, &allocation.attempt);
    if (allocation.unpooled)
        MESSAGE_ONCE("out of host memory; some allocations bypass the pool and its limit");
    *address = allocation.address;
    return result;
}
