/*
 * Device and pinned memory, backed by host pages that cost nothing until written. As on the real
 * driver, requests that fit in a 2 MiB page share it, larger ones take whole pages, and addresses
 * are reused.
 */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "state.h"
#include "tracing.h"

#define ALIGNMENT ((size_t)512)

enum {
    MOST_POLLS_FOR_A_MAPPING = 1000
};

int memory_file;
CUdeviceptr memory_start;

static struct range arena;
static struct range *runs;
static size_t pinnable;
static unsigned long long serials_given;

void memory_init(void)
{
    pinnable = (size_t)sim_option("SIM_HOST_MIB", 4096) * MIB;
    /* Twice the capacity, so that gaps between addresses never cause an out-of-memory. */
    arena.size = 2 * (sim.capacity * (size_t)sim.device_count + pinnable);
    void *space = mmap(NULL, arena.size + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memory_start = arena.start = size_round_up((uintptr_t)space, PAGE);
    memory_file = memfd_create("simulated memory", MFD_CLOEXEC);
    if (space == MAP_FAILED || ftruncate(memory_file, (off_t)arena.size) != 0 ||
        mmap((void *)arena.start, arena.size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
             memory_file, 0) == MAP_FAILED)
        sim_abort("cannot map the devices' memory", 0);
}

static struct range *first_fit(struct range **list, struct range *within, size_t size)
{
    CUdeviceptr start = within->start;
    for (; *list && (*list)->start - start < size; list = &(*list)->next)
        start = size_round_up((*list)->start + (*list)->size, ALIGNMENT);
    if (start + size > within->start + within->size)
        return NULL;
    struct range *range = calloc(1, sizeof *range);
    *range = (struct range){start,           size,          within->context, within->kind,
                            ++serials_given, .run = within, .next = *list};
    *list = range;
    return range;
}

static bool take_pages(const struct range *run)
{
    if (!memory_is_pinned(run))
        return card_take(run->context->device, run->size);
    if (run->size > pinnable)
        return false;
    pinnable -= run->size;
    return true;
}

/* Pinned pages are new each time, and a forked child keeps those that it shares. */
static void map_pages(const struct range *run, bool of_the_file)
{
    int flags = MAP_SHARED | MAP_FIXED | MAP_NORESERVE | (of_the_file ? 0 : MAP_ANONYMOUS);
    if (mmap((void *)run->start, run->size, PROT_READ | PROT_WRITE, flags,
             of_the_file ? memory_file : -1,
             of_the_file ? (off_t)(run->start - arena.start) : 0) == MAP_FAILED)
        sim_abort("cannot map pinned memory", run->start);
}

static struct range *allocate(CUcontext context, size_t size, enum memory_kind kind)
{
    struct range *run;
    struct range *allocation;
    LL_FOREACH (runs, run)
        if (size < PAGE && run->size == PAGE && run->context == context && run->kind == kind &&
            (allocation = first_fit(&run->allocations, run, size)))
            return allocation;

    struct range wanted = {.size = size_round_up(size, PAGE), .context = context, .kind = kind};
    if (!take_pages(&wanted))
        return NULL;
    if (!(run = first_fit(&runs, &arena, wanted.size)))
        sim_abort("out of addresses", size);
    run->context = context;
    run->kind = kind;
    if (memory_is_pinned(run) && kind != MEMORY_LASTING_ON_HOST)
        map_pages(run, false);
    return first_fit(&run->allocations, run, size);
}

struct range *range_around(struct range *list, CUdeviceptr address)
{
    while (list && address - list->start >= list->size)
        list = list->next;
    return list;
}

struct range *memory_allocation_around(CUdeviceptr address)
{
    struct range *run = range_around(runs, address);
    return run ? range_around(run->allocations, address) : mapping_around(address);
}

static struct range *allocation_at(CUdeviceptr address)
{
    struct range *allocation = memory_allocation_around(address);
    return allocation && allocation->run && allocation->start == address ? allocation : NULL;
}

bool memory_is_allocated(CUdeviceptr address, size_t size)
{
    const struct range *allocation = memory_allocation_around(address);
    /* A range may go on from one mapping to the next. */
    for (; allocation && !allocation->run;
         allocation = mapping_around(allocation->start + allocation->size)) {
        if (!allocation->allowed_devices)
            return false;
        if (address + size <= allocation->start + allocation->size)
            return true;
    }
    return allocation && address + size <= allocation->start + allocation->size;
}

void memory_release(CUdeviceptr address)
{
    struct range *run = range_around(runs, address);
    struct range *allocation = allocation_at(address);
    if (!allocation)
        return;
    stream_pools_note_free(allocation);
    LL_DELETE(run->allocations, allocation);
    free(allocation);
    if (run->allocations)
        return;
    if (memory_is_pinned(run)) {
        pinnable += run->size;
        map_pages(run, true);
    } else {
        card_give_back(run->context->device, run->size);
        madvise((void *)run->start, run->size, MADV_REMOVE);
    }
    LL_DELETE(runs, run);
    free(run);
}

void memory_drop_all(CUcontext context)
{
    for (;;) {
        struct range *run = runs;
        while (run && (run->context != context || run->kind >= MEMORY_LASTING))
            run = run->next;
        if (!run)
            return;
        memory_release(run->allocations->start);
    }
}

/* NULL where the current context can use it. */
static const char *fault_of_handout(CUdeviceptr address, size_t size)
{
    CUcontext context;
    if (!memory_is_allocated(address, size))
        return "a block outside every allocation was handed out";
    const struct range *allocation = memory_allocation_around(address);
    if (context_get(&context) ||
        (allocation->run ? allocation->context != context_owner(context)
                         : !(allocation->allowed_devices >> context->device & 1)))
        return "another context's block was handed out";
    return NULL;
}

/*
 * gpupool holds the program's calls back while it maps a block anew, but not this check, so that
 * has to wait. It gives up before gpupool would bring an unused page back of its own accord.
 */
void sim_check_handout(CUdeviceptr address, size_t size)
{
    const char *fault;
    sim_lock();
    for (int polls = 0; (fault = fault_of_handout(address, size)); polls++) {
        if (polls == MOST_POLLS_FOR_A_MAPPING)
            sim_abort(fault, address);
        sim_pause();
    }
    if (work_touches(address, size))
        sim_abort("a block was reused under unfinished work", address);
    sim_unlock();
}

size_t sim_pinned_bytes(void)
{
    size_t bytes = 0;
    const struct range *run;
    sim_lock();
    LL_FOREACH (runs, run)
        bytes += memory_is_pinned(run) ? run->size : 0;
    sim_unlock();
    return bytes;
}

static CUresult traced(const char *call, unsigned long long argument, CUresult result)
{
    if (sim_option("SIM_TRACE", 0))
        printf("driver %s %llu %d\n", call, argument, result);
    return result;
}

CUresult memory_take(CUcontext context, CUdeviceptr *address, size_t size, enum memory_kind kind)
{
    const struct range *allocation = allocate(context, size, kind);
    REQUIRE(allocation, CUDA_ERROR_OUT_OF_MEMORY);
    *address = allocation->start;
    return CUDA_SUCCESS;
}

CUresult memory_allocate(CUdeviceptr *address, size_t size, enum memory_kind kind)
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
    return memory_take(context, address, size, kind);
}

static CUresult allocate_plain(CUdeviceptr *address, size_t size)
{
    ENTER_AS("cuMemAlloc_v2");
    return traced("cuMemAlloc", size, memory_allocate(address, size, MEMORY_DEVICE));
}

VARIANT(cuMemAlloc_v2, (CUdeviceptr * address, size_t size),
        TRACED_IN_DRIVER(cuMemAlloc_v2, allocate_plain(address, size), address, size))

/* That it waits for peers too is assumed: it cannot be measured on one GPU. */
static CUresult wait_to_free(CUcontext context)
{
    if (work_is_queued(context))
        sim_count("a free that waited");
    context->waiting_frees++;
    work_wait_for_context(context);
    for (int device = 0; device < sim.device_count; device++)
        if (context->peer_devices & (1U << device))
            work_wait_for_context(&sim.devices[device].primary);
    context->waiting_frees--;
    return context->fault;
}

static CUresult free_checked(CUdeviceptr address, bool pinned)
{
    TRY(capture_check_unsafe_call());
    if (!address)
        return CUDA_SUCCESS;
    const struct range *allocation = allocation_at(address);
    REQUIRE(allocation && memory_is_pinned(allocation) == pinned, CUDA_ERROR_INVALID_VALUE);
    TRY(wait_to_free(allocation->context));
    memory_release(address);
    return CUDA_SUCCESS;
}

static CUresult free_plain(CUdeviceptr address)
{
    ENTER_AS("cuMemFree_v2");
    return traced("cuMemFree", address, free_checked(address, false));
}

VARIANT(cuMemFree_v2, (CUdeviceptr address),
        TRACED_IN_DRIVER(cuMemFree_v2, free_plain(address), address))

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    ENTER();
    TRY(stream_get(&stream));
    REQUIRE(stream->capture != CU_STREAM_CAPTURE_STATUS_INVALIDATED,
            CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    if (stream->capture == CU_STREAM_CAPTURE_STATUS_ACTIVE)
        return address && !stream_pools_is_graphs(address) ? CUDA_ERROR_INVALID_VALUE
                                                           : CUDA_SUCCESS;
    TRY(capture_check_legacy_use(stream));
    TRY(capture_check_unsafe_call());
    struct range *allocation = allocation_at(address);
    REQUIRE(!address || (allocation && (allocation->pool || !memory_is_pinned(allocation))),
            CUDA_ERROR_INVALID_VALUE);
    REQUIRE(!address || allocation->kind != MEMORY_MANAGED, CUDA_ERROR_NOT_SUPPORTED);
    stream_pools_note_free(allocation);
    work_queue_free(stream, address);
    return CUDA_SUCCESS;
}

VARIANT(cuMemFreeAsync_ptsz, (CUdeviceptr address, CUstream stream),
        cuMemFreeAsync(address, stream_per_thread(stream)))

CUresult cuMemHostAlloc(void **address, size_t size, unsigned flags)
{
    ENTER();
    REQUIRE(address, CUDA_ERROR_INVALID_VALUE);
    *address = NULL;
    REQUIRE(flags < 8, CUDA_ERROR_INVALID_VALUE);
    if (size == 0)
        return CUDA_SUCCESS;
    bool combined = flags & CU_MEMHOSTALLOC_WRITECOMBINED;
    TRY(memory_allocate((CUdeviceptr *)address, size,
                        combined ? MEMORY_WRITE_COMBINED : MEMORY_PINNED));
    allocation_at((CUdeviceptr)*address)->pinned_flags = flags;
    return CUDA_SUCCESS;
}

VARIANT(cuMemAllocHost_v2, (void **address, size_t size), cuMemHostAlloc(address, size, 0))

/* It waits for the owner alone, even where the memory is portable. */
CUresult cuMemFreeHost(void *address)
{
    ENTER();
    return free_checked((CUdeviceptr)address, true);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                            unsigned element_size)
{
    ENTER();
    size_t size = 0;
    REQUIRE(address && pitch, CUDA_ERROR_INVALID_VALUE);
    *address = *pitch = 0;
    REQUIRE(element_size == 4 || element_size == 8 || element_size == 16, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(width && height && width < SIZE_MAX - ALIGNMENT, CUDA_ERROR_INVALID_VALUE);
    *pitch = size_round_up(width, ALIGNMENT);
    REQUIRE(!__builtin_mul_overflow(*pitch, height, &size), CUDA_ERROR_INVALID_VALUE);
    return memory_allocate(address, size, MEMORY_DEVICE);
}
