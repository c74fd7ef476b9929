/* First fit in cached segments. It flushes, retries and reports in the order that PyTorch does. */
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utlist.h>

#include "base/size.h"
#include "c10.h"
#include "driver/abi.h"

#define PAGE (20 * MIB) /* of an expandable segment */

enum {
    MOST_PAGES = 200
};

struct tensor {
    uint64_t address;
    size_t size;
    struct tensor *next;
};

static struct segment {
    uint64_t address;
    size_t size;
    bool is_small;
    bool is_graphs;
    struct tensor *tensors; /* by address */
    struct segment *next;
} *segments;

static struct segment expandable;
static CUmemGenericAllocationHandle pages[MOST_PAGES];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct c10_device device = {.type = 1};
static size_t allocated, reserved, cap = SIZE_MAX;
static cudaStream_t capturing;
static uint64_t checksum;
static bool is_in_mem_pool;

static bool is_configured(const char *word)
{
    const char *setting = getenv("PYTORCH_CUDA_ALLOC_CONF");
    return setting && strstr(setting, word);
}

static bool is_uncached(void)
{
    const char *setting = getenv("PYTORCH_NO_CUDA_MEMORY_CACHING");
    return setting && strcmp(setting, "1") == 0;
}

static void report(uint64_t address, int64_t size)
{
    checksum += (uint64_t)size + allocated + reserved + (uint64_t)(device.type + device.index);
    if (address)
        report_usage((void *)address, size, allocated, reserved, device);
    else
        report_failure(size, allocated, reserved, device);
}

/* The address of the first gap that is large enough, or 0. */
static uint64_t gap_in(const struct segment *segment, size_t size)
{
    uint64_t at = segment->address;
    for (const struct tensor *tensor = segment->tensors; tensor && tensor->address - at < size;
         tensor = tensor->next)
        at = tensor->address + tensor->size;
    return segment->address + segment->size - at >= size ? at : 0;
}

static bool uses_page(size_t page)
{
    uint64_t start = expandable.address + page * PAGE;
    for (const struct tensor *tensor = expandable.tensors; tensor; tensor = tensor->next)
        if (tensor->address < start + PAGE && start < tensor->address + tensor->size)
            return true;
    return false;
}

static void flush(void)
{
    for (struct segment **link = &segments; *link;) {
        struct segment *segment = *link;
        if (segment->tensors || segment->is_graphs) {
            link = &segment->next;
            continue;
        }
        cudaFree((void *)segment->address);
        reserved -= segment->size;
        *link = segment->next;
        free(segment);
    }
    for (size_t page = 0; page < MOST_PAGES; page++) {
        if (!pages[page] || uses_page(page))
            continue;
        cudaStreamSynchronize(NULL);
        cuMemUnmap(expandable.address + page * PAGE, PAGE);
        cuMemRelease(pages[page]);
        pages[page] = 0;
        reserved -= PAGE;
    }
}

/* All the pages under a range, or none. */
static bool map_pages(uint64_t address, size_t size)
{
    CUmemAllocationProp kind = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                .location = {CU_MEM_LOCATION_TYPE_DEVICE, device.index},
                                .allocFlags.gpuDirectRDMACapable = 1};
    CUmemGenericAllocationHandle made[MOST_PAGES] = {0};
    uint64_t offset = address - expandable.address;
    bool whole = true;
    for (size_t page = offset / PAGE; whole && page * PAGE < offset + size; page++)
        whole = pages[page] || cuMemCreate(&made[page], PAGE, &kind, 0) == CUDA_SUCCESS;
    for (size_t page = 0; page < MOST_PAGES; page++) {
        if (made[page] && !whole) {
            cuMemRelease(made[page]);
        } else if (made[page]) {
            CUdeviceptr start = expandable.address + page * PAGE;
            CUmemAccessDesc access = {kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
            pages[page] = made[page];
            /* PyTorch would raise an error, but a stress makes these fail now and then. */
            while (cuMemMap(start, PAGE, 0, made[page], 0) == CUDA_ERROR_OUT_OF_MEMORY)
                continue;
            while (cuMemSetAccess(start, PAGE, &access, 1) == CUDA_ERROR_OUT_OF_MEMORY)
                continue;
            reserved += PAGE;
        }
    }
    return whole;
}

static struct segment *find_room(size_t size)
{
    bool is_small = size <= MIB;
    if (!is_small && is_configured("expandable_segments:True")) {
        if (!expandable.address)
            cuMemAddressReserve((CUdeviceptr *)&expandable.address,
                                expandable.size = MOST_PAGES * PAGE, 0, 0, 0);
        uint64_t address = gap_in(&expandable, size);
        return address && map_pages(address, size) ? &expandable : NULL;
    }
    struct segment *segment;
    LL_FOREACH (segments, segment)
        if (segment->is_small == is_small && segment->is_graphs == !!capturing &&
            gap_in(segment, size))
            return segment;
    void *memory;
    size_t whole = size_round_up(size, 2 * MIB);
    if (reserved + whole > cap || cudaMalloc(&memory, whole) != cudaSuccess)
        return NULL;
    segment = malloc(sizeof *segment);
    *segment = (struct segment){(uint64_t)memory, whole, is_small, .is_graphs = capturing};
    LL_APPEND(segments, segment);
    reserved += whole;
    return segment;
}

static int by_address(const struct tensor *a, const struct tensor *b)
{
    return size_compare(a->address, b->address);
}

static uint64_t allocate_from_cache(size_t size)
{
    struct segment *segment = find_room(size);
    if (!segment && !is_in_mem_pool) {
        flush();
        segment = find_room(size);
    }
    uint64_t address = segment ? gap_in(segment, size) : 0;
    if (segment) {
        struct tensor *tensor = malloc(sizeof *tensor);
        *tensor = (struct tensor){address, .size = size};
        LL_INSERT_INORDER(segment->tensors, tensor, by_address);
        allocated += size;
    }
    report(address, (int64_t)size);
    return address;
}

uint64_t tensor_allocate(size_t size)
{
    void *memory = NULL;
    cudaSetDevice(device.index);
    pthread_mutex_lock(&lock);
    if (is_configured("backend:cudaMallocAsync"))
        cudaMallocAsync(&memory, size, NULL);
    else if (is_uncached())
        cudaMalloc(&memory, size);
    else
        memory = (void *)allocate_from_cache(size_round_up(size, 512));
    pthread_mutex_unlock(&lock);
    return (uint64_t)memory;
}

static bool free_in(struct segment *segment, uint64_t wanted)
{
    struct tensor *tensor;
    LL_SEARCH_SCALAR(segment->tensors, tensor, address, wanted);
    if (!tensor)
        return false;
    LL_DELETE(segment->tensors, tensor);
    allocated -= tensor->size;
    report(wanted, -(int64_t)tensor->size);
    free(tensor);
    return true;
}

void tensor_free(uint64_t address)
{
    pthread_mutex_lock(&lock);
    bool found = free_in(&expandable, address);
    for (struct segment *segment = segments; segment && !found; segment = segment->next)
        found = free_in(segment, address);
    if (is_configured("backend:cudaMallocAsync"))
        cudaFreeAsync((void *)address, NULL);
    else if (!found)
        cudaFree((void *)address);
    pthread_mutex_unlock(&lock);
}

void tensor_report_one_on_cpu(size_t size)
{
    checksum += 2 * size - 1;
    report_usage(&checksum, (int64_t)size, size, 0, (struct c10_device){0, -1});
}

void tensor_report_plugged_in(int mib)
{
    size_t size = (size_t)mib << 20;
    allocated += size;
    reserved += size;
    report(1 << 20, (int64_t)size);
}

void tensor_empty_cache(void)
{
    pthread_mutex_lock(&lock);
    flush();
    pthread_mutex_unlock(&lock);
}

void tensor_hold_lock(bool holds)
{
    (holds ? pthread_mutex_lock : pthread_mutex_unlock)(&lock);
}

void tensor_hold_lock_briefly(void)
{
    pthread_mutex_lock(&lock);
    usleep(200000);
    pthread_mutex_unlock(&lock);
}

bool tensor_is_locked(void)
{
    return pthread_mutex_trylock(&lock) != 0 || pthread_mutex_unlock(&lock) != 0;
}

void tensor_use_device(int ordinal)
{
    device.index = (int8_t)ordinal;
}

void tensor_set_cap(size_t bytes)
{
    cap = bytes;
}

void tensor_use_mem_pool(bool begins)
{
    is_in_mem_pool = begins;
}

void tensor_capture(bool begins)
{
    if (begins) {
        cudaStreamCreateWithFlags(&capturing, cudaStreamNonBlocking);
        cudaStreamBeginCapture(capturing, cudaStreamCaptureModeRelaxed);
    } else {
        cudaStreamEndCapture(capturing, &(cudaGraph_t){NULL});
        capturing = NULL;
    }
}

size_t tensor_allocated(void)
{
    return allocated;
}

size_t tensor_reserved(void)
{
    return reserved;
}

uint64_t tensor_checksum(void)
{
    return checksum;
}
