/* The allocations that we pool: which pool serves each, and what is left to the driver. */
#include "allocator/calls/grow.h"
#include "allocator/calls/memory.h"
#include "allocator/calls/oom_report.h"
#include "allocator/calls/retry.h"
#include "allocator/device/capture.h"
#include "allocator/device/events.h"
#include "allocator/device/process.h"
#include "allocator/reclaim/background.h"
#include "allocator/unpooled/charges.h"
#include "base/clock.h"
#include "driver/driver.h"

/* The only rounding of a pitch that has been seen. On any other device the driver decides. */
#define KNOWN_PITCH_UNIT ((size_t)512)

/* A capture forbids a null free exactly where it forbids an allocation, and that never waits. */
static CUresult check_captures(void)
{
    return capture_any_open() ? DRIVER(cuMemFree_v2, 0) : CUDA_SUCCESS;
}

static struct context *logged_context(void)
{
    return process_logs() ? context_current() : NULL;
}

/* For memory of a kind that we pool, which the driver has served itself. */
static void log_bypass(enum event_kind kind, CUdeviceptr address, size_t size)
{
    const struct context *context = logged_context();
    if (context && address)
        charges_note((struct event){.device = (uint32_t)context->device->ordinal,
                                    .ptr = address,
                                    .size = size,
                                    .kind = kind,
                                    .source = SOURCE_DRIVER},
                     context);
}

static CUresult log_if_failure(CUresult result, enum event_kind kind, size_t size)
{
    const struct context *context = result == CUDA_ERROR_OUT_OF_MEMORY ? logged_context() : NULL;
    if (context)
        events_failure(context->device, kind, size, kind == KIND_PINNED ? CAUSE_HOST : CAUSE_CARD);
    return result;
}

static void after_miss(const struct allocation *allocation, CUresult result)
{
    struct context *context = allocation->context;
    if (result == CUDA_SUCCESS)
        background_watch(context->device);
    if (result == CUDA_ERROR_OUT_OF_MEMORY && !context_pool_is_pinned(context, allocation->pool)) {
        events_failure(context->device, KIND_DEVICE, allocation->size, ladder_cause(allocation));
        oom_report(context->device, allocation->attempt);
    }
    if (!allocation->unpooled)
        return;
    MESSAGE_ONCE("out of host memory; some allocations bypass the pool and its limit");
    log_bypass(events_kind(context, allocation->pool), allocation->address, allocation->size);
}

static CUresult allocate(struct context *context, struct pool *pool, CUdeviceptr *address,
                         const struct memory_request *request)
{
    struct attempt attempt;
    struct allocation allocation = {.context = context,
                                    .context_id = context->id,
                                    .pool = pool,
                                    .size = request->size,
                                    .dedicated = request->dedicated,
                                    .wait_until = request->wait_until,
                                    .attempt = &attempt};
    CUresult result = check_captures();
    if (result == CUDA_SUCCESS) {
        device_lock(context->device);
        result = ladder_serve(&allocation);
        context_counters(context, pool)->failures +=
            result != CUDA_SUCCESS && !request->dispensable;
        if (result == CUDA_SUCCESS && !allocation.unpooled)
            events_alloc(context, pool, allocation.address, !allocation.missed);
        if (allocation.missed)
            events_sample_card(context);
        device_unlock(context->device);
    }
    if (allocation.missed)
        after_miss(&allocation, result);
    *address = allocation.address;
    return result;
}

static struct context *pooling_context(const void *output, size_t size)
{
    return process_is_pooling() && output && size ? context_current() : NULL;
}

/* For a request that no ladder serves. True, after a pause, where it is to be made again. */
static bool pause_for_retry(CUresult result, const struct memory_request *request)
{
    if (result != CUDA_ERROR_OUT_OF_MEMORY || clock_now() >= request->wait_until)
        return false;
    clock_sleep(LADDER_POLL_INTERVAL);
    return true;
}

static CUresult allocate_on_device(CUdeviceptr *address, const struct memory_request *request)
{
    size_t size = request->size;
    struct context *context = pooling_context(address, size);
    if (context)
        return allocate(context, &context->pool, address, request);
    CUresult result;
    do
        result = RETRY_ON_OOM(retry_in_context(), DRIVER(cuMemAlloc_v2, address, size));
    while (pause_for_retry(result, request));
    if (result == CUDA_SUCCESS && address)
        log_bypass(KIND_DEVICE, *address, size);
    return log_if_failure(result, KIND_DEVICE, size);
}

CUresult memory_allocate(CUdeviceptr *address, size_t size)
{
    return allocate_on_device(address, &(struct memory_request){.size = size});
}

CUresult memory_allocate_pitched(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                                 unsigned element_size)
{
    size_t row = size_round_up(width, KNOWN_PITCH_UNIT);
    size_t size = 0;
    bool valid = (element_size == 4 || element_size == 8 || element_size == 16) && pitch &&
                 row % KNOWN_PITCH_UNIT == 0 && !__builtin_mul_overflow(row, height, &size);
    struct context *context = pooling_context(address, valid ? size : 0);
    if (context && context->device->pitch_unit == KNOWN_PITCH_UNIT) {
        *pitch = row;
        return allocate(context, &context->pool, address, &(struct memory_request){.size = size});
    }
    CUresult result = RETRY_ON_OOM(retry_in_context(), DRIVER(cuMemAllocPitch_v2, address, pitch,
                                                              width, height, element_size));
    if (result == CUDA_SUCCESS && address && pitch)
        log_bypass(KIND_DEVICE, *address, *pitch * height);
    return log_if_failure(result, KIND_DEVICE, valid ? size : SIZE_MAX);
}

/* NULL for a block that could never be cached. */
static struct pool *pinned_pool(struct context *context, size_t size, unsigned flags)
{
    if (!context || flags > PINNED_FLAGS || size > context->device->pinned_cap)
        return NULL;
    struct pool *pool = &context->pinned[flags];
    device_lock(context->device);
    bool ready = pool->usage || pool_init(pool, &context->device->pinned);
    device_unlock(context->device);
    return ready ? pool : NULL;
}

static CUresult try_pinned(void **address, const struct memory_request *request)
{
    struct context *context = pooling_context((void *)address, request->size);
    struct pool *pool = pinned_pool(context, request->size, request->pinned_flags);
    CUresult result;
    if (pool) {
        CUdeviceptr block = 0;
        result = allocate(context, pool, &block, request);
        *address = (void *)block;
        return result;
    }
    do
        result = DRIVER(cuMemHostAlloc, address, request->size, request->pinned_flags);
    while (pause_for_retry(result, request));
    if (result == CUDA_SUCCESS && address)
        log_bypass(KIND_PINNED, (CUdeviceptr)*address, request->size);
    return result;
}

/* It may be the host that is full, or the card, which holds the page tables. */
static CUresult allocate_pinned(void **address, const struct memory_request *request)
{
    CUresult result = RETRY_ON_OOM(retry_anywhere(), try_pinned(address, request));
    return request->dispensable ? result : log_if_failure(result, KIND_PINNED, request->size);
}

CUresult memory_allocate_pinned(void **address, size_t size, unsigned flags)
{
    return allocate_pinned(address,
                           &(struct memory_request){size, .pinned = true, .pinned_flags = flags});
}

CUresult memory_allocate_as(CUdeviceptr *address, struct memory_request request)
{
    if (!request.pinned)
        return allocate_on_device(address, &request);
    void *on_host = NULL;
    CUresult result = allocate_pinned(&on_host, &request);
    *address = (CUdeviceptr)on_host;
    return result;
}
