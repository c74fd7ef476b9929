#include "allocator/calls/stream_ordered.h"

#include "allocator/calls/admit.h"
#include "allocator/calls/oom_report.h"
#include "allocator/calls/retry.h"
#include "allocator/device/capture.h"
#include "allocator/device/process.h"
#include "allocator/lookup/current.h"
#include "allocator/lookup/open.h"
#include "allocator/reclaim/frameworks.h"
#include "allocator/reclaim/quiet.h"
#include "allocator/reclaim/release.h"
#include "allocator/reclaim/retained.h"
#include "allocator/unpooled/stream_pools.h"
#include "profile/live/watch.h"

struct stream_request {
    CUdeviceptr *address;
    size_t size;
    const CUmemoryPool *pool;
    CUstream stream;
};

static CUresult ask_driver(struct stream_request request)
{
    return RETRY_ON_OOM(
        retry_for_stream(request.stream),
        request.pool ? DRIVER(cuMemAllocFromPoolAsync, request.address, request.size, *request.pool,
                              request.stream)
                     : DRIVER(cuMemAllocAsync, request.address, request.size, request.stream));
}

/* A pool's last piece may pass the limit, or requests that fit it would be refused. */
static bool is_past_limit(const struct usage *usage)
{
    return size_left(usage_charged(usage), usage->policy.limit) >= STREAM_POOLS_PIECE;
}

/* Only the driver knows how much more its pools have taken, and only afterwards. */
static bool fits_after_cache(struct device *device)
{
    stream_pools_measure(device, false);
    device_lock(device);
    if (is_past_limit(&device->usage)) {
        release_finish_frees_relock(device);
        release_cache_relock(device, &device->usage);
    }
    if (is_past_limit(&device->usage))
        quiet_cut_relock(device, SIZE_MAX);
    bool fits = !is_past_limit(&device->usage);
    device_unlock(device);
    return fits;
}

static bool fits_after_trimming(struct device *device)
{
    device_lock(device);
    retained_release_relock(device, 0);
    bool fits = !is_past_limit(&device->usage);
    device_unlock(device);
    return fits;
}

static bool fits_after_frameworks(struct device *device)
{
    return frameworks_reclaim(device, KIND_ASYNC, 0) && fits_after_cache(device);
}

static CUresult allocate_on_device(struct stream_request request, struct device *device)
{
    struct charge *charge = NULL;
    CUresult result = admit_stream_ordered(&charge, device, request.size);
    if (result != CUDA_SUCCESS)
        return result;
    result = ask_driver(request);
    if (!charge)
        return result;
    if (result == CUDA_SUCCESS && device->usage.policy.limit != SIZE_UNLIMITED &&
        !fits_after_cache(device) && !fits_after_trimming(device) &&
        !fits_after_frameworks(device)) {
        DRIVER(cuMemFreeAsync, *request.address, request.stream);
        charges_discard(charge);
        fits_after_trimming(device);
        return admit_refuse(device, KIND_ASYNC, request.size);
    }
    admit_finish(charge, result, result == CUDA_SUCCESS ? *request.address : 0);
    return result;
}

static CUresult allocate_counted(struct stream_request request, const struct context *context)
{
    struct device *device = context->device;
    /* It is the graph's, and is counted when that is launched. */
    if (capture_status(request.stream) != CU_STREAM_CAPTURE_STATUS_NONE) {
        stream_pools_note_graph_use();
        bool could_fit = request.size <= device->usage.policy.limit;
        return could_fit ? ask_driver(request) : admit_refuse(device, KIND_ASYNC, request.size);
    }
    CUmemoryPool pool = request.pool ? *request.pool : NULL;
    if (!request.pool)
        IN_RELAXED_MODE(DRIVER(cuDeviceGetMemPool, &pool, device->ordinal));
    CUdevice ordinal = stream_pools_place(pool, device->ordinal);
    if (ordinal != CU_DEVICE_CPU)
        return allocate_on_device(request, open_device(ordinal));
    CUresult result = ask_driver(request);
    if (result == CUDA_SUCCESS)
        charges_note_bypass(context, KIND_PINNED, *request.address, request.size);
    return result;
}

static CUresult allocate_uncounted(struct stream_request request)
{
    CUresult result = ask_driver(request);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        oom_report(retry_for_stream(request.stream).device,
                   (struct refusal){KIND_ASYNC, request.size, .cause = CAUSE_CARD});
    return result;
}

CUresult stream_ordered_allocate(CUdeviceptr *address, size_t size, const CUmemoryPool *pool,
                                 CUstream stream)
{
    struct stream_request request = {address, size, pool, stream};
    /* These are as fast as hits, and so are counted only where someone wants to know. */
    bool is_counted = process_has_limit() || process_logs() || watch_is_on() || !device_from(0) ||
                      process_settings()->stats == STATS_ON;
    stream_pools_note_use(is_counted);
    const struct context *context =
        is_counted && process_active() && address ? context_of_stream(stream) : NULL;
    if (!context)
        return allocate_uncounted(request);
    CUresult result = allocate_counted(request, context);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        *address = 0;
    return result;
}

static size_t held_by_graphs(struct device *device)
{
    device_lock(device);
    size_t held = device->usage.graphs;
    device_unlock(device);
    return held;
}

/* An upload takes the graph's memory and runs nothing, so a refusal can still undo it. */
CUresult stream_ordered_admit_graph(CUgraphExec graph, CUstream stream)
{
    bool is_counted =
        stream_pools_serve_graphs() && process_has_limit() && !capture_may_be_on(stream);
    const struct context *context = is_counted ? context_of_stream(stream) : NULL;
    if (!context || context->device->usage.policy.limit == SIZE_UNLIMITED)
        return CUDA_SUCCESS;
    struct device *device = context->device;
    size_t wanted = 0;
    /* The second time, other graphs, the pools and the frameworks have given up what they kept. */
    for (int round = 0; round < 2; round++) {
        size_t before = held_by_graphs(device);
        RETRY_ON_OOM(retry_for_stream(stream), DRIVER(cuGraphUpload, graph, stream));
        if (fits_after_cache(device) || (wanted = size_left(held_by_graphs(device), before)) == 0)
            return CUDA_SUCCESS;
        fits_after_trimming(device);
        if (round == 0)
            fits_after_frameworks(device);
    }
    return admit_refuse(device, KIND_ASYNC, wanted);
}
