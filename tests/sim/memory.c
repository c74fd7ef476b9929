/*
 * Device memory, backed by host pages that cost nothing until written. As on the real driver, a
 * request over 1 MiB takes whole 2 MiB pages, smaller ones share a page, and addresses are reused.
 */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "state.h"

#define PAGE (2 * MIB)
#define ALIGNMENT ((size_t)512)

/* A run of pages, or an allocation inside one. Lists are in address order. */
struct range {
    CUdeviceptr start;
    size_t size;
    CUcontext context;
    bool shared;
    struct range *allocations;
    struct range *next;
};

static struct range arena;
static struct range *runs;

void memory_init(void)
{
    /* Twice the capacity, so that gaps between addresses never cause an out-of-memory. */
    arena.size = 2 * sim.capacity * (size_t)sim.device_count;
    void *pages = mmap(NULL, arena.size + PAGE, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED)
        sim_abort("cannot map the devices' memory", 0);
    arena.start = size_round_up((uintptr_t)pages, PAGE);
}

static struct range *first_fit(struct range **list, const struct range *within, size_t size)
{
    CUdeviceptr start = within->start;
    for (; *list && (*list)->start - start < size; list = &(*list)->next)
        start = size_round_up((*list)->start + (*list)->size, ALIGNMENT);
    if (start + size > within->start + within->size)
        return NULL;
    struct range *range = calloc(1, sizeof *range);
    *range = (struct range){start, size, within->context, .next = *list};
    *list = range;
    return range;
}

static struct range *allocate(CUcontext context, size_t size)
{
    bool small = size <= MIB;
    struct range *run;
    struct range *allocation;
    LL_FOREACH (runs, run)
        if (small && run->shared && run->context == context &&
            (allocation = first_fit(&run->allocations, run, size)))
            return allocation;

    struct sim_device *device = &sim.devices[context->device];
    size_t pages = size_round_up(size, PAGE);
    if (pages > sim.capacity - device->in_use || !(run = first_fit(&runs, &arena, pages)))
        return NULL;
    device->in_use += pages;
    run->context = context;
    run->shared = small;
    return first_fit(&run->allocations, run, size);
}

static struct range *around(struct range *list, CUdeviceptr address)
{
    while (list && address - list->start >= list->size)
        list = list->next;
    return list;
}

static struct range *allocation_around(CUdeviceptr address)
{
    struct range *run = around(runs, address);
    return run ? around(run->allocations, address) : NULL;
}

static struct range *allocation_at(CUdeviceptr address)
{
    struct range *allocation = allocation_around(address);
    return allocation && allocation->start == address ? allocation : NULL;
}

bool memory_is_allocated(CUdeviceptr address, size_t size)
{
    const struct range *allocation = allocation_around(address);
    return allocation && address + size <= allocation->start + allocation->size;
}

void memory_release(CUdeviceptr address)
{
    struct range *run = around(runs, address);
    struct range *allocation = allocation_at(address);
    if (!allocation)
        return;
    LL_DELETE(run->allocations, allocation);
    free(allocation);
    if (run->allocations)
        return;
    sim.devices[run->context->device].in_use -= run->size;
    madvise((void *)run->start, run->size, MADV_DONTNEED);
    LL_DELETE(runs, run);
    free(run);
}

void memory_drop_all(CUcontext context)
{
    for (;;) {
        struct range *run;
        LL_SEARCH_SCALAR(runs, run, context, context);
        if (!run)
            return;
        memory_release(run->allocations->start);
    }
}

void sim_check_handout(CUdeviceptr address, size_t size)
{
    CUcontext context;
    sim_lock();
    if (!memory_is_allocated(address, size))
        sim_abort("a block outside every allocation was handed out", address);
    if (context_get(&context) || allocation_around(address)->context != context_owner(context))
        sim_abort("another context's block was handed out", address);
    if (work_touches(address, size))
        sim_abort("a block was reused under unfinished work", address);
    sim_unlock();
}

static CUresult traced(const char *call, unsigned long long argument, CUresult result)
{
    if (sim_option("SIM_TRACE", 0))
        printf("driver %s %llu %d\n", call, argument, result);
    return result;
}

CUresult memory_allocate(CUdeviceptr *address, size_t size)
{
    CUcontext context;
    REQUIRE(address, CUDA_ERROR_INVALID_VALUE);
    *address = 0;
    TRY(context_get(&context));
    TRY(capture_check_unsafe_call());
    REQUIRE(size > 0, CUDA_ERROR_INVALID_VALUE);
    context = context_owner(context);
    TRY(context->fault);
    work_stall_behind_frees(context);
    const struct range *allocation = allocate(context, size);
    REQUIRE(allocation, CUDA_ERROR_OUT_OF_MEMORY);
    *address = allocation->start;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size)
{
    ENTER();
    return traced("cuMemAlloc", size, memory_allocate(address, size));
}

/* That it waits for peers too is assumed: it cannot be measured on one GPU. */
static CUresult wait_to_free(CUcontext context)
{
    context->waiting_frees++;
    work_wait_for_context(context);
    for (int device = 0; device < sim.device_count; device++)
        if (context->peer_devices & (1U << device))
            work_wait_for_context(&sim.devices[device].primary);
    context->waiting_frees--;
    return context->fault;
}

static CUresult free_checked(CUdeviceptr address)
{
    TRY(capture_check_unsafe_call());
    if (!address)
        return CUDA_SUCCESS;
    const struct range *allocation = allocation_at(address);
    REQUIRE(allocation, CUDA_ERROR_INVALID_VALUE);
    TRY(wait_to_free(allocation->context));
    memory_release(address);
    return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr address)
{
    ENTER();
    return traced("cuMemFree", address, free_checked(address));
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    ENTER();
    TRY(stream_get(&stream));
    REQUIRE(stream->capture != CU_STREAM_CAPTURE_STATUS_INVALIDATED,
            CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    if (stream->capture == CU_STREAM_CAPTURE_STATUS_ACTIVE)
        return address ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
    TRY(capture_check_legacy_use(stream));
    TRY(capture_check_unsafe_call());
    REQUIRE(!address || allocation_at(address), CUDA_ERROR_INVALID_VALUE);
    work_queue_free(stream, address);
    return CUDA_SUCCESS;
}

VARIANT(cuMemFreeAsync_ptsz, (CUdeviceptr address, CUstream stream),
        cuMemFreeAsync(address, stream_per_thread(stream)))

CUresult cuMemHostAlloc(void **address, size_t size, unsigned flags)
{
    ENTER();
    TRY(capture_check_unsafe_call());
    /* A mapping, not malloc: a program need not free it, and the leak checker would object. */
    REQUIRE(size <= PAGE, CUDA_ERROR_NOT_SUPPORTED);
    *address = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *address)
{
    ENTER();
    CUcontext context;
    TRY(context_get(&context));
    TRY(capture_check_unsafe_call());
    TRY(wait_to_free(context_owner(context)));
    munmap(address, PAGE);
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total)
{
    ENTER();
    CUcontext context;
    TRY(context_get(&context));
    *total = sim.capacity;
    *free_bytes = sim.capacity - sim.devices[context->device].in_use;
    return CUDA_SUCCESS;
}

static CUresult prepare_legacy_access(CUdeviceptr address, size_t size)
{
    CUcontext context;
    TRY(context_get(&context));
    work_wait_for_legacy_stream(context);
    TRY(context_owner(context)->fault);
    return memory_is_allocated(address, size) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemsetD8_v2(CUdeviceptr address, unsigned char value, size_t size)
{
    ENTER();
    TRY(prepare_legacy_access(address, size));
    memset((void *)address, value, size);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH_v2(void *host, CUdeviceptr address, size_t size)
{
    ENTER();
    TRY(prepare_legacy_access(address, size));
    memcpy(host, (void *)address, size);
    return CUDA_SUCCESS;
}

/* The handle names the allocation, and forgets where in it the address was. */
CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
    ENTER();
    const struct range *allocation = allocation_around(address);
    REQUIRE(handle && allocation, CUDA_ERROR_INVALID_VALUE);
    memcpy(handle->reserved, &allocation->start, sizeof allocation->start);
    return CUDA_SUCCESS;
}
