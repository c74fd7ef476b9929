/* The allocations that we pool: which pool serves each, and what is left to the driver. */
#include "device/capture.h"
#include "device/keeper.h"
#include "device/ladder.h"
#include "device/memory.h"
#include "device/process.h"
#include "device/report.h"
#include "device/room.h"
#include "driver/driver.h"

/* The only rounding of a pitch that has been seen. On any other device the driver decides. */
#define KNOWN_PITCH_UNIT ((size_t)512)

/* A capture forbids a null free exactly where it forbids an allocation, and that never waits. */
static CUresult check_captures(void)
{
    return capture_any_open() ? DRIVER(cuMemFree_v2, 0) : CUDA_SUCCESS;
}

static CUresult allocate(struct context *context, struct pool *pool, CUdeviceptr *address,
                         size_t size)
{
    struct attempt attempt;
    struct allocation allocation = {context, context->id, pool, size, .attempt = &attempt};
    CUresult result = check_captures();
    if (result == CUDA_SUCCESS) {
        device_lock(context->device);
        result = ladder_serve(&allocation);
        context_counters(context, pool)->failures += result != CUDA_SUCCESS;
        device_unlock(context->device);
    }

    if (result == CUDA_SUCCESS && allocation.missed)
        keeper_watch(context->device);
    if (allocation.missed && result == CUDA_ERROR_OUT_OF_MEMORY &&
        !context_pool_is_pinned(context, pool))
        report_out_of_memory(context->device, &attempt);
    if (allocation.unpooled)
        MESSAGE_ONCE("out of host memory; some allocations bypass the pool and its limit");
    *address = allocation.address;
    return result;
}

static struct context *pooling_context(const void *output, size_t size)
{
    return process_is_pooling() && output && size ? context_current() : NULL;
}

CUresult memory_allocate(CUdeviceptr *address, size_t size)
{
    struct context *context = pooling_context(address, size);
    if (!context)
        return WITH_ROOM(room_in_context(), DRIVER(cuMemAlloc_v2, address, size));
    return allocate(context, &context->pool, address, size);
}

CUresult memory_allocate_pitched(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                                 unsigned element_size)
{
    size_t row = size_round_up(width, KNOWN_PITCH_UNIT);
    size_t size = 0;
    bool valid = (element_size == 4 || element_size == 8 || element_size == 16) && pitch &&
                 row % KNOWN_PITCH_UNIT == 0 && !__builtin_mul_overflow(row, height, &size);
    struct context *context = pooling_context(address, valid ? size : 0);
    if (!context || context->device->pitch_unit != KNOWN_PITCH_UNIT)
        return WITH_ROOM(room_in_context(),
                         DRIVER(cuMemAllocPitch_v2, address, pitch, width, height, element_size));
    *pitch = row;
    return allocate(context, &context->pool, address, size);
}

/* NULL for a block that could never be cached. */
static struct pool *pinned_pool(struct context *context, size_t size, unsigned flags)
{
    if (!context || flags > PINNED_FLAGS || size > context->device->pinned_cap)
        return NULL;
    struct pool *pool = &context->pinned[flags];
    device_lock(context->device);
    bool ready = pool->ledger || pool_init(pool, &context->device->pinned);
    device_unlock(context->device);
    return ready ? pool : NULL;
}

static CUresult allocate_pinned(void **address, size_t size, unsigned flags)
{
    struct context *context = pooling_context((void *)address, size);
    struct pool *pool = pinned_pool(context, size, flags);
    if (!pool)
        return DRIVER(cuMemHostAlloc, address, size, flags);
    CUdeviceptr block = 0;
    CUresult result = allocate(context, pool, &block, size);
    *address = (void *)block;
    return result;
}

/* It may be the host that is full, or the card, which holds the page tables. */
CUresult memory_allocate_pinned(void **address, size_t size, unsigned flags)
{
    return WITH_ROOM(room_anywhere(), allocate_pinned(address, size, flags));
}
