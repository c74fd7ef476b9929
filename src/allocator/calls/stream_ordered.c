#include "allocator/calls/stream_ordered.h"

#include "allocator/calls/request.h"
#include "allocator/device/capture.h"
#include "allocator/device/process.h"
#include "allocator/lookup/current.h"
#include "allocator/memory/background.h"
#include "allocator/memory/release.h"
#include "allocator/unpooled/charges.h"
#include "allocator/unpooled/retention.h"
#include "allocator/unpooled/stream_pools.h"
#include "profile/live/watch.h"

struct stream_call {
    CUdeviceptr *address;
    size_t size;
    const CUmemoryPool *pool;
    CUstream stream;
};

static CUresult ask_driver(struct stream_call call)
{
    return call.pool
               ? DRIVER(cuMemAllocFromPoolAsync, call.address, call.size, *call.pool, call.stream)
               : DRIVER(cuMemAllocAsync, call.address, call.size, call.stream);
}

/* The request is made only after a refusal, since these calls are as fast as hits. */
static CUresult allocate_uncounted(struct stream_call call)
{
    CUresult result = ask_driver(call);
    if (LIKELY(result != CUDA_ERROR_OUT_OF_MEMORY))
        return result;
    struct request request = request_on_stream(call.stream, KIND_ASYNC, call.size);
    while (result == CUDA_ERROR_OUT_OF_MEMORY && request_again(&request))
        result = ask_driver(call);
    return request_report(&request, result);
}

/*
 * Only the driver knows how much more its pools have taken, and only afterwards. A pool's last
 * piece may pass the limit, or requests that fit it would be refused.
 */
static bool has_passed_limit(struct device *device)
{
    const struct usage *usage = &device->ledger.card;
    if (usage->policy.limit == SIZE_UNLIMITED)
        return false;
    stream_pools_measure(device, false);
    device_lock(device);
    bool has_passed = size_left(usage_charged(usage), usage->policy.limit) >= STREAM_POOLS_PIECE;
    device_unlock(device);
    return has_passed;
}

/* The memory has been taken already, so the request is for nothing more. */
static struct request request_past_limit(struct device *device)
{
    return (struct request){device, KIND_ASYNC, .attempt.limit_refused = true};
}

static CUresult refuse(struct request *request, size_t size)
{
    request->size = size;
    request->attempt.limit_refused = true;
    return request_report(request, CUDA_ERROR_OUT_OF_MEMORY);
}

static CUmemoryPool pool_of(struct stream_call call, const struct device *device)
{
    CUmemoryPool pool = call.pool ? *call.pool : NULL;
    if (!call.pool)
        IN_RELAXED_MODE(DRIVER(cuDeviceGetMemPool, &pool, device->ordinal));
    return pool;
}

static enum retention_outcome end_watch(struct retention_watch watch, CUresult result)
{
    enum retention_outcome outcome = result == CUDA_SUCCESS ? retention_end(watch) : RETENTION_NONE;
    if (outcome == RETENTION_MISS)
        background_watch(watch.context->device);
    return outcome;
}

static SLOW_PATH CUresult allocate_as_sample(struct stream_call call)
{
    struct context *context = process_active() ? context_of_stream(call.stream) : NULL;
    if (!context || capture_may_be_on(call.stream))
        return allocate_uncounted(call);
    struct retention_watch watch = retention_begin(context, pool_of(call, context->device));
    CUresult result = allocate_uncounted(call);
    end_watch(watch, result);
    return result;
}

static CUresult allocate_on_device(struct stream_call call, CUdevice ordinal,
                                   struct retention_watch watch)
{
    struct request request = request_on_device(ordinal, KIND_ASYNC, call.size);
    request.needs_admission = true;
    CUresult result = SUPPLY(&request, ask_driver(call));
    request.retention = end_watch(watch, result);
    if (result == CUDA_SUCCESS && request.is_admitted && has_passed_limit(request.device)) {
        struct request excess = request_past_limit(request.device);
        bool fits = false;
        while (!fits && request_again(&excess))
            fits = !has_passed_limit(request.device);
        if (!fits) {
            DRIVER(cuMemFreeAsync, *call.address, call.stream);
            request_settle(&request, NULL, 0);
            release_drivers_pools(request.device, 0);
            return refuse(&excess, call.size);
        }
    }
    request_settle(&request, NULL, result == CUDA_SUCCESS ? *call.address : 0);
    return request_report(&request, result);
}

static CUresult allocate_counted(struct stream_call call, struct context *context)
{
    struct device *device = context->device;
    /* It is the graph's, and is counted when that is launched. */
    if (capture_status(call.stream) != CU_STREAM_CAPTURE_STATUS_NONE) {
        struct request request = request_past_limit(device);
        stream_pools_note_graph_use();
        return call.size <= device->ledger.card.policy.limit ? allocate_uncounted(call)
                                                             : refuse(&request, call.size);
    }
    CUmemoryPool pool = pool_of(call, device);
    CUdevice ordinal = stream_pools_place(pool, device->ordinal);
    if (ordinal != CU_DEVICE_CPU)
        return allocate_on_device(call, ordinal, retention_begin(context, pool));
    CUresult result = RETRY_ON_OOM(request_anywhere(), ask_driver(call));
    if (result == CUDA_SUCCESS)
        charges_note_bypass(context, KIND_PINNED, *call.address, call.size);
    return result;
}

CUresult stream_ordered_allocate(CUdeviceptr *address, size_t size, const CUmemoryPool *pool,
                                 CUstream stream)
{
    struct stream_call call = {address, size, pool, stream};
    /* These are as fast as hits, and so are counted only where someone wants to know. */
    bool is_counted = process_has_limit() || process_logs() || watch_is_on() || !device_from(0) ||
                      process_settings()->stats == STATS_ON;
    stream_pools_note_use(is_counted);
    bool is_sample = retention_note_call();
    struct context *context =
        is_counted && process_active() && address ? context_of_stream(stream) : NULL;
    if (!context)
        return UNLIKELY(is_sample) ? allocate_as_sample(call) : allocate_uncounted(call);
    CUresult result = allocate_counted(call, context);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        *address = 0;
    return result;
}

static size_t held_by_graphs(struct device *device)
{
    device_lock(device);
    size_t held = device->ledger.card.graphs;
    device_unlock(device);
    return held;
}

/* An upload takes the graph's memory and runs nothing, so a refusal can still undo it. */
CUresult stream_ordered_admit_graph(CUgraphExec graph, CUstream stream)
{
    bool is_counted =
        stream_pools_serve_graphs() && process_has_limit() && !capture_may_be_on(stream);
    const struct context *context = is_counted ? context_of_stream(stream) : NULL;
    if (!context || context->device->ledger.card.policy.limit == SIZE_UNLIMITED)
        return CUDA_SUCCESS;
    struct device *device = context->device;
    struct request request = request_past_limit(device);
    size_t wanted = 0;
    do {
        size_t before = held_by_graphs(device);
        RETRY_ON_OOM(request_on_stream(stream, KIND_NONE, 0), DRIVER(cuGraphUpload, graph, stream));
        if (!has_passed_limit(device) || (wanted = size_left(held_by_graphs(device), before)) == 0)
            return CUDA_SUCCESS;
        release_drivers_pools(device, 0);
    } while (request_again(&request));
    return refuse(&request, wanted);
}
