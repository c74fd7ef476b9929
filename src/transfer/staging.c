#include "transfer/staging.h"

#include <sched.h>

#include "allocator/calls/pointer.h"
#include "allocator/device/capture.h"
#include "allocator/device/process.h"
#include "allocator/lookup/current.h"
#include "allocator/unpooled/stream_pools.h"
#include "driver/driver.h"
#include "transfer/ring.h"
#include "transfer/workers.h"

/* A copy pays once its size times the threads comes to this. */
#define LEAST_WORK (64 * MIB)

/* Whoever sets it has the workers and the rings. Others go to the driver, and so wait for nobody.
 */
static atomic_flag taken = ATOMIC_FLAG_INIT;

/* The driver copies with one thread, so it takes two to gain anything. */
static bool threads_would_pay(size_t size)
{
    cpu_set_t allowed;
    size_t threads = process_settings()->copy_threads;
    if (threads > 1 && sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
        threads = size_min(threads, (size_t)CPU_COUNT(&allowed));
        if (threads == 1)
            MESSAGE_ONCE("GPUPOOL_COPY_THREADS does nothing for a thread that is bound to one CPU");
    }
    return threads > 1 && size >= LEAST_WORK / threads;
}

struct address {
    unsigned type; /* 0 for pageable memory */
    unsigned is_managed;
    int ordinal;
    CUdeviceptr range_start; /* of the allocation, or of the reserved addresses */
    size_t range_size;
};

static struct address describe(CUdeviceptr address)
{
    struct address found = {0};
    CUpointer_attribute attributes[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    void *values[] = {&found.type, &found.is_managed, &found.ordinal, &found.range_start,
                      &found.range_size};
    if (DRIVER(cuPointerGetAttributes, sizeof values / sizeof *values, attributes, values, address))
        found.type = CU_MEMORYTYPE_UNIFIED;
    return found;
}

static bool is_pageable(CUdeviceptr address, size_t size)
{
    return address && address + size > address && !describe(address).type &&
           !describe(address + size - 1).type;
}

/* A program that maps its own memory may have many handles under one copy, and gaps between. */
static bool is_mapped_throughout(CUdeviceptr address, size_t size)
{
    for (CUdeviceptr end = address + size; address < end;) {
        CUdeviceptr start = 0;
        size_t whole = 0;
        if (pointer_get_range(&start, &whole, address) || !size_left(whole, address - start))
            return false;
        address = start + whole;
    }
    return true;
}

static bool is_on_device(CUdeviceptr address, size_t size, int ordinal)
{
    struct address found = describe(address);
    return found.type == CU_MEMORYTYPE_DEVICE && !found.is_managed && found.ordinal == ordinal &&
           size <= size_left(found.range_size, address - found.range_start) &&
           is_mapped_throughout(address, size);
}

/* As on Grace Hopper, where the driver has nothing to stage. */
static bool reads_pageable_memory(int ordinal)
{
    int does = 0;
    DRIVER(cuDeviceGetAttribute, &does,
           CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES, ordinal);
    return does;
}

/* The ring's events serve only the streams of their own context, which leaves out green ones. */
static bool is_own_stream(const struct context *context, CUstream stream)
{
    CUcontext current = NULL;
    CUcontext of_stream = NULL;
    DRIVER(cuCtxGetCurrent, &current);
    DRIVER(cuStreamGetCtx, stream, &of_stream);
    return current == context->handle && of_stream == current;
}

static bool suits(const struct context *context, const struct ring_copy *copy)
{
    int ordinal = context->device->ordinal;
    return is_pageable((CUdeviceptr)copy->host, copy->size) &&
           is_on_device(copy->device, copy->size, ordinal) &&
           is_own_stream(context, copy->stream) && !reads_pageable_memory(ordinal);
}

/* Held, because the context's end would take the buffers from under the workers. */
static bool pass_through_ring(struct context *context, const struct ring_copy *copy)
{
    struct device *device = context->device;
    unsigned long long id = context->id;
    struct ring *ring = ring_of(context, id);
    bool copied = false;
    device_lock(device);
    if (ring && context_hold_relock(context)) {
        device_unlock(device);
        copied = context->id == id && ring_copy(ring, copy) == CUDA_SUCCESS;
        device_lock(device);
        context_drop(context);
    }
    device->ledger.history.staged_copies += copied;
    device->ledger.history.staged_bytes += copied ? copy->size : 0;
    device_unlock(device);
    return copied;
}

static bool start_workers(void)
{
    if (workers_start(process_settings()->copy_threads) > 1)
        return true;
    MESSAGE_ONCE("cannot start a thread for GPUPOOL_COPY_THREADS; copies go to the driver");
    return false;
}

/* The stream's earlier work may write the source, and may last, so it comes before the workers. */
static bool stage(struct context *context, const struct ring_copy *copy)
{
    if (WAIT_WITHOUT_TRIMMING(cuStream, copy->stream) != CUDA_SUCCESS ||
        atomic_flag_test_and_set(&taken))
        return false;
    bool copied = start_workers() && pass_through_ring(context, copy);
    atomic_flag_clear(&taken);
    return copied;
}

static bool stage_if_suited(struct context *context, struct ring_copy copy)
{
    if (!suits(context, &copy))
        return false;
    /* A capture that another thread begins meanwhile is not ours to break. */
    return IN_RELAXED_MODE(stage(context, &copy));
}

bool staging_copy(enum staging_ways ways, CUdeviceptr to, CUdeviceptr from, size_t size,
                  CUstream stream)
{
    if (size < STAGING_LEAST_SIZE || !process_active() || !threads_would_pay(size) ||
        capture_any_open())
        return false;
    struct context *context = context_current();
    struct ring_copy up = {(char *)from, to, size, stream, .to_device = true};
    struct ring_copy down = {(char *)to, from, size, stream, .to_device = false};
    return context && ((ways & STAGING_TO_DEVICE && stage_if_suited(context, up)) ||
                       (ways & STAGING_TO_HOST && stage_if_suited(context, down)));
}
