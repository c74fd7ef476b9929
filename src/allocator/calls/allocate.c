#include "allocator/calls/allocate.h"

#include "allocator/calls/request.h"
#include "allocator/device/capture.h"
#include "allocator/device/context.h"
#include "allocator/device/events.h"
#include "allocator/device/process.h"
#include "allocator/lookup/current.h"
#include "allocator/paging/paging.h"
#include "allocator/reuse/deferred.h"
#include "allocator/unpooled/charges.h"
#include "driver/driver.h"

/* The only rounding of a pitch that has been seen. On any other device the driver decides. */
#define KNOWN_PITCH_UNIT ((size_t)512)

enum {
    PINNED_FLAGS =
        CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED
};

/* A capture forbids a null free exactly where it forbids an allocation, and that never waits. */
static CUresult check_captures(void)
{
    return UNLIKELY(capture_any_open()) ? DRIVER(cuMemFree_v2, 0) : CUDA_SUCCESS;
}

static SLOW_PATH CUresult end_watched_hit_unlock(struct heap *heap, const struct block *block,
                                                 size_t size)
{
    CUdeviceptr address = block->address;
    events_alloc(heap, block, true);
    device_unlock(heap->context->device);
    paging_note_block(heap, address, size);
    return CUDA_SUCCESS;
}

/* The fast path: a free block of the heap. Everything else is in miss.c. */
static CUresult allocate_from(struct context *context, struct heap *heap, CUdeviceptr *address,
                              const struct block_request *request)
{
    struct device *device = context->device;
    unsigned long long id = context->id;
    CUresult result = check_captures();
    if (result != CUDA_SUCCESS) {
        *address = 0;
        return result;
    }
    device_lock(device);
    heap_counters(heap)->allocations++;
    bool is_ordinary = context_is(context, id) && context->fault == CUDA_SUCCESS &&
                       !request->dedicated && !deferred_must_settle_first(context, request->size);
    struct block *block = is_ordinary ? pool_take(&heap->pool, request->size) : NULL;
    if (UNLIKELY(!block))
        return miss_serve_unlock(heap, id, request, address);
    heap_counters(heap)->hits++;
    *address = block->address;
    if (UNLIKELY(watch_is_on()))
        return end_watched_hit_unlock(heap, block, request->size);
    device_unlock(device);
    return CUDA_SUCCESS;
}

static struct context *pooling_context(const void *output, size_t size)
{
    return process_is_pooling() && output && size ? context_current() : NULL;
}

/* What the driver serves itself. */

static void log_bypass(enum event_kind kind, CUdeviceptr address, size_t size)
{
    const struct context *context = process_logs() ? context_current() : NULL;
    if (context)
        charges_note_bypass(context, kind, address, size);
}

/* Device memory. */

static SLOW_PATH CUresult bypass_on_device(CUdeviceptr *address, const struct block_request *wanted)
{
    struct request request = request_in_context(KIND_DEVICE, wanted->size);
    request.wait_until = wanted->wait_until;
    CUresult result = SUPPLY(&request, DRIVER(cuMemAlloc_v2, address, wanted->size));
    if (result == CUDA_SUCCESS && address)
        log_bypass(KIND_DEVICE, *address, wanted->size);
    return request_report(&request, result);
}

static CUresult allocate_on_device(CUdeviceptr *address, const struct block_request *request)
{
    struct context *context = pooling_context(address, request->size);
    return LIKELY(context) ? allocate_from(context, &context->heap, address, request)
                           : bypass_on_device(address, request);
}

CUresult allocate_device(CUdeviceptr *address, size_t size)
{
    return allocate_on_device(address, &(struct block_request){.size = size});
}

CUresult allocate_pitched(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                          unsigned element_size)
{
    size_t row = size_round_up(width, KNOWN_PITCH_UNIT);
    size_t size = 0;
    bool valid = (element_size == 4 || element_size == 8 || element_size == 16) && pitch &&
                 row % KNOWN_PITCH_UNIT == 0 && !__builtin_mul_overflow(row, height, &size);
    struct context *context = pooling_context(address, valid ? size : 0);
    if (context && context->device->pitch_unit == KNOWN_PITCH_UNIT) {
        *pitch = row;
        return allocate_from(context, &context->heap, address,
                             &(struct block_request){.size = size});
    }
    struct request request = request_in_context(KIND_DEVICE, valid ? size : SIZE_MAX);
    CUresult result =
        SUPPLY(&request, DRIVER(cuMemAllocPitch_v2, address, pitch, width, height, element_size));
    if (result == CUDA_SUCCESS && address && pitch)
        log_bypass(KIND_DEVICE, *address, *pitch * height);
    return request_report(&request, result);
}

/* Pinned memory. */

/* NULL for a block that could never be cached. */
static struct heap *pinned_heap(struct context *context, size_t size, unsigned flags)
{
    if (!context || flags > PINNED_FLAGS || size > context->device->ledger.pinned.policy.max_cached)
        return NULL;
    device_lock(context->device);
    struct heap *heap = context_heap(context, &backing_pinned, flags);
    if (heap)
        context_retire_forked_blocks(heap);
    device_unlock(context->device);
    return heap;
}

/* It may be the host that is full, or the card, which holds the page tables. */
static SLOW_PATH CUresult bypass_on_host(void **address, const struct block_request *wanted)
{
    struct request request = request_anywhere();
    request.kind = KIND_PINNED;
    request.size = wanted->size;
    request.wait_until = wanted->wait_until;
    CUresult result =
        SUPPLY(&request, DRIVER(cuMemHostAlloc, address, wanted->size, wanted->pinned_flags));
    if (result == CUDA_SUCCESS && address)
        log_bypass(KIND_PINNED, (CUdeviceptr)*address, wanted->size);
    return request_report(&request, result);
}

static CUresult allocate_on_host(void **address, const struct block_request *request)
{
    struct context *context = pooling_context((void *)address, request->size);
    /* Ours is pooled whatever the cap, since only the pool can take it back without a wait. */
    size_t capped = request->dispensable ? 0 : request->size;
    struct heap *heap = pinned_heap(context, capped, request->pinned_flags);
    if (!heap)
        return request->dispensable ? CUDA_ERROR_OUT_OF_MEMORY : bypass_on_host(address, request);
    CUdeviceptr block = 0;
    CUresult result = allocate_from(context, heap, &block, request);
    *address = (void *)block;
    return result;
}

FAST_PATH CUresult allocate_pinned(void **address, size_t size, unsigned flags)
{
    return allocate_on_host(address,
                            &(struct block_request){size, .pinned = true, .pinned_flags = flags});
}

CUresult allocate_as(CUdeviceptr *address, const struct block_request *request)
{
    if (!request->pinned)
        return allocate_on_device(address, request);
    void *on_host = NULL;
    CUresult result = allocate_on_host(&on_host, request);
    *address = (CUdeviceptr)on_host;
    return result;
}
