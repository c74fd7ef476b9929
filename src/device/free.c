/* One free: the block is pending while the device may use it, and live again after an error. */
#include <stdlib.h>

#include "device/async_free.h"
#include "device/memory.h"
#include "device/owner.h"
#include "device/process.h"
#include "device/release.h"
#include "device/wait.h"
#include "driver/driver.h"

struct free_call {
    CUdeviceptr address;
    bool on_stream;
    CUstream stream;
};

static CUresult pass_to_driver(struct free_call call)
{
    return call.on_stream ? DRIVER(cuMemFreeAsync, call.address, call.stream)
                          : DRIVER(cuMemFree_v2, call.address);
}

/* The errors after which the driver fails every call in the context. */
static bool is_fault(CUresult result)
{
    switch (result) {
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
        return true;
    default:
        return false;
    }
}

/* Gives a mark where the block must stay pending after the call has returned. */
static CUresult order_after_work(struct context *owner, struct free_call call,
                                 struct async_free **mark)
{
    if (!call.on_stream)
        return wait_as_free_does(owner);
    CUresult result = async_free_check(call.stream);
    return result == CUDA_SUCCESS ? async_free_mark(call.stream, mark) : result;
}

static CUresult free_to_pool(struct context *context, struct block *block, struct free_call call)
{
    unsigned long long id = context->id;
    struct async_free *mark = NULL;
    struct errand errand;
    pool_begin_free(&context->pool, block);
    device_start_errand(context->device, &errand);
    CUresult result = order_after_work(context, call, &mark);
    device_finish_errand(context->device, &errand);

    if (context->id != id) {
        free(mark); /* the context died meanwhile, and took the block with it */
    } else if (result != CUDA_SUCCESS) {
        pool_cancel_free(&context->pool, block);
        /* A stream's fault may be another context's. */
        if (!call.on_stream && is_fault(result))
            context->fault = result;
    } else if (mark) {
        async_free_add(context, mark, block);
    } else {
        pool_finish_free(&context->pool, block);
        if (!call.on_stream) {
            async_free_collect(context);
            release_over_cap(context);
        }
    }
    return result;
}

/* The segment leaves the pool first, because the driver may reuse its address at once. */
static CUresult free_to_driver(struct context *context, struct block *block, struct free_call call)
{
    unsigned long long id = context->id;
    struct segment *segment = block->segment;
    struct growth undo = {
        .request = block->requested, .size = segment->size, .kind = SEGMENT_DEDICATED};
    struct errand errand;
    pool_begin_free(&context->pool, block);
    pool_finish_free(&context->pool, block);
    pool_evict(&context->pool, segment);
    device_start_errand(context->device, &errand);
    CUresult result = pass_to_driver(call);
    device_finish_errand(context->device, &errand);
    pool_released(&context->device->ledger, segment);

    if (result != CUDA_SUCCESS && context->id == id &&
        growth_reserve(&undo, &context->device->ledger))
        growth_commit(&undo, &context->pool, call.address);
    return result;
}

static CUresult free_anything(struct free_call call)
{
    struct owner owner;
    if (!process_active() || !call.address || !owner_lock(call.address, &owner))
        return pass_to_driver(call);

    /* Never the driver's to judge: at a segment's start it would free all the neighbours too. */
    CUresult result = CUDA_ERROR_INVALID_VALUE;
    if (owner.block && owner.segment->kind == SEGMENT_DEDICATED)
        result = free_to_driver(owner.context, owner.block, call);
    else if (owner.block)
        result = free_to_pool(owner.context, owner.block, call);
    owner.context->device->counters.frees += result == CUDA_SUCCESS;
    device_unlock(owner.context->device);
    return result;
}

CUresult memory_free(CUdeviceptr address)
{
    return free_anything((struct free_call){.address = address});
}

CUresult memory_free_async(CUdeviceptr address, CUstream stream)
{
    return free_anything((struct free_call){address, .on_stream = true, .stream = stream});
}
