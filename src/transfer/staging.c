#include "transfer/staging.h"

#include "allocator/calls/pointer.h"
#include "allocator/device/capture.h"
#include "allocator/device/pause.h"
#include "allocator/device/process.h"
#include "allocator/lookup/current.h"
#include "allocator/unpooled/stream_pools.h"
#include "base/clock.h"
#include "base/thread.h"
#include "driver/driver.h"
#include "transfer/pipeline.h"

/*
 * The driver waits for the stream in every pageable copy, except an asynchronous one to the device
 * of up to 2 MiB. A slot has that size, so that such a copy never has to wait for a second one.
 */
#define MOST_WITHOUT_WAITING RING_SLOT_SIZE

/* More threads than these add nothing, because the bus is full. */
#define MOST_AUTO_WORKERS 11U

/* The kernel counts idle time in steps of 10 ms. With many CPUs it is also slow to report. */
#define BETWEEN_CPU_SAMPLES (50 * MILLISECOND)
#define TIMES_COST_OF_A_SAMPLE 500

/* Examining a copy takes up to 10 us with cold caches, and the driver copies a MiB in about 130. */
#define BYTES_FOR_EACH_EXAMINED_COPY (16 * MIB)

static struct lock routes_lock = LOCK_INITIALIZER(LOCK_COPY_ROUTES);
static struct routes routes_of_devices[SETTINGS_MAX_DEVICES];

/* What this thread's copy holds. */
static THREAD_LOCAL struct {
    bool is_staging;
    struct ring *ring;
    struct workers_job *job;
} own;

/* Where much is copied and a copy is left to the driver, this thread's next few like it are too. */
static THREAD_LOCAL struct unexamined {
    size_t largest;
    size_t bytes;
} unexamined_copies[STAGING_EITHER_WAY + 1];

static bool is_auto(void)
{
    return process_settings()->copy_threads == SETTINGS_AUTO_THREADS;
}

/* How many threads. */

static bool set_count_by_spare_cpus(uint64_t now, bool is_in_demand)
{
    static _Atomic uint64_t due_at;
    static struct spare_cpus spare;
    static atomic_uint count;
    uint64_t due = due_at;
    /* Once before there is demand, so that the figure that counts is not the host's whole past. */
    if (now < due || (due && !is_in_demand) ||
        !atomic_compare_exchange_strong(&due_at, &due, UINT64_MAX))
        return count > 0;
    struct cpu_sample sample = {now, .added = workers_times()};
    uint64_t ran = clock_read(CLOCK_THREAD_CPUTIME_ID);
    sched_getaffinity(0, sizeof sample.allowed, &sample.allowed);
    spare_cpus_measure("", &sample);
    count = (unsigned)size_min(spare_cpus_update(&spare, &sample), MOST_AUTO_WORKERS);
    workers_set_count(count);
    uint64_t cost = clock_read(CLOCK_THREAD_CPUTIME_ID) - ran;
    due_at = now + size_min(size_max(BETWEEN_CPU_SAMPLES, TIMES_COST_OF_A_SAMPLE * cost), SECOND);
    return count > 0;
}

/* The driver copies with one thread, so it takes two to gain anything. */
static bool set_count_as_given(void)
{
    cpu_set_t allowed;
    size_t threads = process_settings()->copy_threads;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        threads = size_min(threads, (size_t)CPU_COUNT(&allowed));
    if (threads == 1) {
        MESSAGE_ONCE("GPUPOOL_COPY_THREADS does nothing for a thread that is bound to one CPU");
        return false;
    }
    workers_set_count((unsigned)threads - 1);
    return true;
}

/* Which copies. */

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

/* Gives the current context, where the copy is between its device and pageable memory. */
static struct context *describe_copy(const struct staging_call *call, struct pageable_copy *copy)
{
    bool to_device = call->ways & STAGING_TO_DEVICE && is_pageable(call->from, call->size);
    if (!to_device && !(call->ways & STAGING_TO_HOST && is_pageable(call->to, call->size)))
        return NULL;
    *copy = (struct pageable_copy){(char *)(to_device ? call->from : call->to),
                                   to_device ? call->to : call->from,
                                   call->size,
                                   call->stream,
                                   to_device,
                                   .may_wait = !to_device || !call->is_async ||
                                               call->size > MOST_WITHOUT_WAITING};
    struct context *context = context_current();
    bool suits = context && is_on_device(copy->device, copy->size, context->device->ordinal) &&
                 is_own_stream(context, copy->stream) &&
                 !reads_pageable_memory(context->device->ordinal);
    return suits ? context : NULL;
}

/* Staging one. */

/* The stream's earlier work may write the source, and may last, so it comes before all else. */
static bool await_turn(const struct pageable_copy *copy)
{
    CUevent event = NULL;
    if (!copy->may_wait)
        return true;
    if (WAIT_WITHOUT_TRIMMING(cuStream, copy->stream) != CUDA_SUCCESS)
        return false;
    if (!copy->stream)
        return true;
    /* Synchronising an idle stream does not wait for the legacy stream's work, but an event does.
     */
    if (DRIVER(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING) != CUDA_SUCCESS)
        return false;
    bool has_passed = DRIVER(cuEventRecord, event, copy->stream) == CUDA_SUCCESS &&
                      WAIT_WITHOUT_TRIMMING(cuEvent, event) == CUDA_SUCCESS;
    DRIVER(cuEventDestroy_v2, event);
    return has_passed;
}

static bool start_workers(void)
{
    bool started = workers_rouse();
    if (!started && !is_auto())
        MESSAGE_ONCE("cannot start a thread for GPUPOOL_COPY_THREADS; copies go to the driver");
    return started;
}

void staging_abandon(void)
{
    if (own.job)
        workers_close(own.job);
    own.job = NULL;
    pause_end_pieces();
    if (own.ring)
        ring_return(own.ring);
    own.ring = NULL;
}

static SLOW_PATH void note_time(const struct staging_call *call, CUresult result)
{
    uint64_t time = result == CUDA_SUCCESS ? clock_now() - call->began : 0;
    lock_take(&routes_lock);
    route_note_time(call->routes, call->routed, time);
    lock_release(&routes_lock);
}

static bool stage(struct staging_call *call, struct context *context,
                  const struct pageable_copy *copy)
{
    pause_counts_copies = true;
    bool copied = start_workers() && (own.job = workers_open()) && pipeline_fault_in(copy, own.job);
    /* Pinning the ring, and waiting for another thread's copy, are no part of this one's cost. */
    uint64_t asked_at = clock_now();
    copied = copied && (own.ring = ring_take(context));
    call->began += clock_now() - asked_at;
    copied = copied && pipeline_copy(copy, own.ring, own.job);
    staging_abandon();
    if (!copied) {
        call->routes = NULL;
        return false;
    }
    if (call->routes)
        note_time(call, CUDA_SUCCESS);
    device_lock(context->device);
    context->device->ledger.history.staged_copies++;
    context->device->ledger.history.staged_bytes += copy->size;
    device_unlock(context->device);
    return true;
}

static bool stage_if_quicker(struct staging_call *call, struct context *context,
                             const struct pageable_copy *copy)
{
    struct routes *routes = &routes_of_devices[context->device->ordinal];
    struct unexamined *unexamined = &unexamined_copies[call->ways];
    size_t bytes = unexamined->bytes + copy->size;
    uint64_t now = clock_now();
    lock_take(&routes_lock);
    bool is_in_demand = route_note_demand(routes, bytes, now);
    lock_release(&routes_lock);
    *unexamined = (struct unexamined){.largest = is_in_demand ? copy->size : 0};
    if (!set_count_by_spare_cpus(now, is_in_demand) || !await_turn(copy))
        return false;
    lock_take(&routes_lock);
    call->routed = is_in_demand
                       ? route_choose(routes, copy->size, copy->to_device, bytes)
                       : (struct routed_copy){copy->size, copy->to_device, .route = ROUTE_DRIVER};
    if (call->routed.route == ROUTE_DRIVER)
        route_enter_driver(routes);
    lock_release(&routes_lock);
    if (call->routed.route == ROUTE_STAGED || call->routed.is_try)
        unexamined->largest = 0;
    call->routes = routes;
    call->began = clock_now();
    return call->routed.route == ROUTE_STAGED && stage(call, context, copy);
}

static bool stage_always(struct staging_call *call, struct context *context,
                         const struct pageable_copy *copy)
{
    return set_count_as_given() && await_turn(copy) && stage(call, context, copy);
}

static bool is_on(void)
{
    const struct settings *settings = process_settings();
    return process_active() &&
           (is_auto() ? settings->mode == MODE_POOL : settings->copy_threads > 1);
}

static bool goes_unexamined(const struct staging_call *call)
{
    struct unexamined *unexamined = &unexamined_copies[call->ways];
    if (call->size > unexamined->largest ||
        unexamined->bytes + call->size >= BYTES_FOR_EACH_EXAMINED_COPY)
        return false;
    unexamined->bytes += call->size;
    return true;
}

static SLOW_PATH bool examine(struct staging_call *call)
{
    struct pageable_copy copy;
    struct context *context =
        is_on() && !own.is_staging && !capture_any_open() ? describe_copy(call, &copy) : NULL;
    if (!context)
        return false;
    KEEP_CALLER_STATE();
    own.is_staging = true;
    /* A capture that another thread begins meanwhile is not ours to break. */
    bool copied =
        IN_RELAXED_MODE((is_auto() ? stage_if_quicker : stage_always)(call, context, &copy));
    own.is_staging = false;
    return copied;
}

bool staging_copy(struct staging_call *call)
{
    return !goes_unexamined(call) && examine(call);
}

CUresult staging_note_driver(const struct staging_call *call, CUresult result)
{
    if (call->routes)
        note_time(call, result);
    return result;
}
