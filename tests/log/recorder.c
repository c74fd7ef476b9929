/*
 * Scenarios for the log. Each keeps its own record: it prints, as JSON, the fields that the log
 * must have for each allocation, free, failure and copy, and `most`, the call's time as seen from
 * outside.
 */
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../preload/scenarios/allocators.h"
#include "../random.h"

#define HOPELESS (4096 * GIB)

static _Thread_local uint64_t elapsed;

#define TIMED(call, expected)          \
    do {                               \
        uint64_t began = clock_now();  \
        EXPECT(call, expected);        \
        elapsed = clock_now() - began; \
    } while (0)

static void record(const char *event, const char *kind, const char *api, uint64_t address,
                   size_t size)
{
    char pointer[48] = "";
    if (address)
        snprintf(pointer, sizeof pointer, "\"ptr\":\"%#lx\",", address);
    printf("{\"event\":\"%s\",\"kind\":\"%s\",\"api\":\"%s\",%s\"size\":%zu,\"thread\":%ld,"
           "\"most\":%lu}\n",
           event, kind, api, pointer, size, syscall(SYS_gettid), elapsed);
}

/* The arguments that follow `api` may name `block`. */
#define RECORDED_ALLOC(kind, size, api, ...)                 \
    ({                                                       \
        void *block = NULL;                                  \
        TIMED(api(__VA_ARGS__), 0);                          \
        record("alloc", kind, #api, (uintptr_t)block, size); \
        block;                                               \
    })

#define RECORDED_FREE(kind, size, api, address, ...)          \
    do {                                                      \
        TIMED(api(address, ##__VA_ARGS__), 0);                \
        record("free", kind, #api, (uintptr_t)address, size); \
    } while (0)

static void *recorded_malloc(size_t size)
{
    return RECORDED_ALLOC("device", size, cudaMalloc, &block, size);
}

static void recorded_free(void *address, size_t size)
{
    RECORDED_FREE("device", size, cudaFree, address);
}

static void recorded_copy(void *device, void *host, size_t size, bool to_device, const char *memory)
{
    TIMED(to_device ? cudaMemcpy(device, host, size, cudaMemcpyHostToDevice)
                    : cudaMemcpy(host, device, size, cudaMemcpyDeviceToHost),
          0);
    printf("{\"event\":\"copy\",\"size\":%zu,\"direction\":\"%s\",\"host_memory\":\"%s\"}\n", size,
           to_device ? "host_to_device" : "device_to_host", memory);
}

static void churn(void *seed)
{
    struct {
        void *address;
        size_t size;
    } slots[16] = {0};
    uint64_t state = (uintptr_t)seed;
    for (int step = 0; step < 500; step++) {
        size_t slot = random_below(&state, sizeof slots / sizeof *slots);
        if (slots[slot].address)
            recorded_free(slots[slot].address, slots[slot].size);
        slots[slot].size = random_size(&state, 24);
        slots[slot].address = recorded_malloc(slots[slot].size);
    }
}

SCENARIO(random_sizes, HELPER)
{
    churn((void *)1);
}

SCENARIO(random_sizes_on_four_threads, HELPER)
{
    pthread_t threads[4];
    OK(cudaFree(NULL));
    for (uintptr_t i = 0; i < 4; i++)
        threads[i] = start_thread(churn, (void *)(i + 1));
    for (size_t i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
}

SCENARIO(runtime_calls, HELPER)
{
    size_t pitch = 0;
    void *plain = recorded_malloc(1000);
    void *pitched = RECORDED_ALLOC("device", pitch * 7, cudaMallocPitch, &block, &pitch, 1000, 7);
    void *pinned = RECORDED_ALLOC("pinned", 3000, cudaHostAlloc, &block, 3000, 0);
    void *managed =
        RECORDED_ALLOC("managed", MIB, cudaMallocManaged, &block, MIB, cudaMemAttachGlobal);
    void *async = RECORDED_ALLOC("async", 5000, cudaMallocAsync, &block, 5000, NULL);
    EXPECT(cudaFree((char *)plain + 1), cudaErrorInvalidValue);
    EXPECT(cudaFree(pinned), cudaErrorInvalidValue);
    OK(cudaFree(NULL));
    RECORDED_FREE("device", 1000, cudaFreeAsync, plain, NULL);
    RECORDED_FREE("async", 5000, cudaFreeAsync, async, NULL);
    RECORDED_FREE("managed", MIB, cudaFree, managed);
    RECORDED_FREE("pinned", 3000, cudaFreeHost, pinned);
    recorded_free(pitched, pitch * 7);
}

SCENARIO(driver_calls, HELPER)
{
    static const char *const names[ALLOCATORS][3] = {
        [PLAIN] = {"device", "cuMemAlloc", "cuMemFree"},
        [PITCHED] = {"device", "cuMemAllocPitch", "cuMemFree"},
        [MANAGED] = {"managed", "cuMemAllocManaged", "cuMemFree"},
        [ASYNC] = {"async", "cuMemAllocAsync", "cuMemFreeAsync"},
        [ASYNC_PER_THREAD] = {"async", "cuMemAllocAsync", "cuMemFree"},
        [FROM_POOL] = {"async", "cuMemAllocFromPoolAsync", "cuMemFreeAsync"},
        [FROM_POOL_PER_THREAD] = {"async", "cuMemAllocFromPoolAsync", "cuMemFree"},
        [CREATED] = {"mapped", "cuMemCreate", "cuMemRelease"},
        [FLAT_ARRAY] = {"array", "cuArrayCreate", "cuArrayDestroy"},
        [SOLID_ARRAY] = {"array", "cuArray3DCreate", "cuArrayDestroy"},
        [MIPMAP] = {"array", "cuMipmappedArrayCreate", "cuMipmappedArrayDestroy"}};
    union memory memory[ALLOCATORS];
    OK(cudaFree(NULL));
    for (enum allocator each = 0; each < ALLOCATORS; each++) {
        TIMED(take(each, &memory[each]), 0);
        record("alloc", names[each][0], names[each][1], memory[each].address, TAKEN);
    }
    OK(cudaDeviceSynchronize());
    for (enum allocator each = 0; each < ALLOCATORS; each++) {
        TIMED(give_back(each, memory[each]), 0);
        record("free", names[each][0], names[each][2], memory[each].address, TAKEN);
    }
}

/* As PyTorch's expandable segments. */
SCENARIO(memory_kept_by_its_mapping, HELPER)
{
    union memory memory;
    union memory another;
    CUdeviceptr range = 0;
    OK(cudaFree(NULL));
    OK(CU(cuMemAddressReserve)(&range, TAKEN, 0, 0, 0));
    TIMED(take(CREATED, &memory), 0);
    record("alloc", "mapped", "cuMemCreate", memory.handle, TAKEN);
    OK(CU(cuMemMap)(range, TAKEN, 0, memory.handle, 0));
    OK(give_back(CREATED, memory));
    /* The log would confuse the two if the driver gave the released handle out again. */
    TIMED(take(CREATED, &another), 0);
    record("alloc", "mapped", "cuMemCreate", another.handle, TAKEN);
    TIMED(CU(cuMemUnmap)(range, TAKEN), 0);
    record("free", "mapped", "cuMemUnmap", memory.handle, TAKEN);
}

SCENARIO(calls_that_no_hook_sees, HELPER)
{
    CUdeviceptr blocks[2];
    recorded_malloc(100);
    for (size_t i = 0; i < 2; i++) {
        TIMED(UNHOOKED(cuMemAlloc_v2)(&blocks[i], 3 * MIB), 0);
        record("alloc", "device", "cuMemAlloc", blocks[i], 3 * MIB);
    }
    TIMED(UNHOOKED(cuMemAlloc_v2)(&(CUdeviceptr){0}, HOPELESS), CUDA_ERROR_OUT_OF_MEMORY);
    record("oom", "device", "cuMemAlloc", 0, HOPELESS);
    TIMED(UNHOOKED(cuMemFree_v2)(blocks[0]), 0);
    record("free", "device", "cuMemFree", blocks[0], 3 * MIB);
    recorded_free((void *)blocks[1], 3 * MIB);
}

SCENARIO(copies, HELPER)
{
    static char pageable[4 * MIB];
    void *device = recorded_malloc(sizeof pageable);
    void *pinned = RECORDED_ALLOC("pinned", 4 * MIB, cudaHostAlloc, &block, 4 * MIB, 0);
    recorded_copy(device, pageable, 3 * MIB + 1, true, "pageable");
    recorded_copy(device, pinned, 4 * MIB, true, "pinned");
    recorded_copy(device, pageable, 17, false, "pageable");
    recorded_copy(device, pinned, 2 * MIB, false, "pinned");
}

SCENARIO(large_copies, HELPER)
{
    static char pageable[20 * MIB];
    void *device = recorded_malloc(sizeof pageable);
    recorded_copy(device, pageable, 20 * MIB, true, "pageable");
    recorded_copy(device, pageable, 17, false, "pageable");
    recorded_copy(device, pageable, 9 * MIB + 1, false, "pageable");
}

SCENARIO(failures_and_then_a_kill, HELPER)
{
    void *block;
    recorded_free(recorded_malloc(8 * MIB), 8 * MIB);
    TIMED(cudaMallocAsync(&block, HOPELESS, NULL), cudaErrorMemoryAllocation);
    record("oom", "async", "cudaMallocAsync", 0, HOPELESS);
    TIMED(cudaMalloc(&block, HOPELESS), cudaErrorMemoryAllocation);
    record("oom", "device", "cudaMalloc", 0, HOPELESS);
    fflush(stdout);
    raise(SIGKILL);
}

SCENARIO(a_kill_after_a_second, HELPER)
{
    static char pageable[MIB];
    recorded_copy(recorded_malloc(MIB), pageable, MIB, true, "pageable");
    fflush(stdout);
    clock_sleep(SECOND);
    raise(SIGKILL);
}

SCENARIO(a_reset, HELPER)
{
    recorded_malloc(3 * MIB);
    RECORDED_ALLOC("pinned", 100, cudaHostAlloc, &block, 100, 0);
    RECORDED_ALLOC("managed", MIB, cudaMallocManaged, &block, MIB, cudaMemAttachGlobal);
    OK(cudaDeviceReset());
    recorded_malloc(5 * MIB);
}

SCENARIO(a_forked_child, HELPER)
{
    void *block = recorded_malloc(MIB);
    fflush(stdout);
    if (fork() == 0) {
        cudaMalloc(&block, MIB);
        _exit(0);
    }
    wait(NULL);
    recorded_free(block, MIB);
}
