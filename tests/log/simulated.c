/* Scenarios for the log that need the simulated driver's controls, or many events. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../preload/scenarios/allocators.h"

static void *allocate_managed(size_t size)
{
    void *block = NULL;
    OK(cudaMallocManaged(&block, size, cudaMemAttachGlobal));
    return block;
}

static void take_an_address_before_its_free_returns(void *(*take_block)(size_t size))
{
    void *block = take_block(4 * MIB);
    sim_stall("cuMemFree_v2", SIM_ON_RETURN);
    pthread_t freeing = start_thread(free_block, block);
    sim_await_stall();
    EXPECT(take_block(4 * MIB), block);
    sim_resume();
    pthread_join(freeing, NULL);
}

SCENARIO(a_block_that_comes_back_before_its_free_returns, HELPER)
{
    take_an_address_before_its_free_returns(allocate);
}

SCENARIO(managed_memory_that_comes_back_before_its_free_returns, HELPER)
{
    take_an_address_before_its_free_returns(allocate_managed);
}

SCENARIO(frees_that_fail, HELPER)
{
    void *blocks[] = {allocate(MIB), allocate_managed(MIB)};
    sim_fail("cuMemFree_v2", 0, 2, CUDA_ERROR_NOT_PERMITTED);
    for (size_t i = 0; i < 2; i++)
        EXPECT(cudaFree(blocks[i]), cudaErrorNotPermitted);
}

SCENARIO(a_slow_free, HELPER)
{
    void *block = allocate(4 * MIB);
    /* The pool has logged the free by the time that it gives the segment back. */
    sim_stall("cuMemFree_v2", SIM_ON_ENTRY);
    pthread_t freeing = start_thread(free_block, block);
    sim_await_stall();
    clock_sleep(5 * MILLISECOND);
    sim_resume();
    pthread_join(freeing, NULL);
}

SCENARIO(a_pinned_failure, HELPER)
{
    void *block;
    OK(cudaFreeHost(allocate_pinned(MIB, 0)));
    sim_fail("cuMemHostAlloc", 0, 100, CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT(cudaMallocHost(&block, 8 * MIB), cudaErrorMemoryAllocation);
}

SCENARIO(other_allocators_running_out, HELPER)
{
    void *block;
    free_block(allocate(3 * GIB));
    OK(cudaMallocAsync(&block, 2 * GIB, NULL));
    EXPECT(cudaMallocAsync(&block, 3 * GIB, NULL), cudaErrorMemoryAllocation);
}

SCENARIO(one_unmap_of_two_allocations, HELPER)
{
    CUdeviceptr range = 0;
    OK(cudaFree(NULL));
    OK(CU(cuMemAddressReserve)(&range, 2 * TAKEN, 0, 0, 0));
    for (size_t i = 0; i < 2; i++) {
        union memory memory;
        OK(take(CREATED, &memory));
        OK(CU(cuMemMap)(range + i * TAKEN, TAKEN, 0, memory.handle, 0));
        OK(give_back(CREATED, memory));
    }
    OK(CU(cuMemUnmap)(range, 2 * TAKEN));
}

SCENARIO(calls_after_pooling_has_stopped, HELPER)
{
    void *function;
    void *block;
    size_t pitch;
    OK(cudaFree(NULL));
    OK(CU(cuGetProcAddress_v2)("cuMemFree", &function, 99000, 0, NULL));
    free_block(allocate(100));
    OK(cudaMallocPitch(&block, &pitch, 100, 2));
    EXPECT(cudaMalloc(&block, 8 * GIB), cudaErrorMemoryAllocation);
}

static void allocate_twice(void *unused)
{
    allocate(1);
    allocate(2);
}

/* CUPTI then never reports that the call has returned. */
SCENARIO(a_handover_during_a_call, HELPER)
{
    OK(cudaFree(NULL));
    sim_stall("cuMemAlloc_v2", SIM_ON_ENTRY);
    pthread_t thread = start_thread(allocate_twice, NULL);
    sim_await_stall();
    EXPECT(dlsym(dlopen("libcupti.so.13", RTLD_NOW), "cuptiSubscribe") != NULL, true);
    sim_resume();
    pthread_join(thread, NULL);
}

SCENARIO(an_allocation_that_overtakes_a_sample_of_the_card, HELPER)
{
    allocate(4 * MIB);
    clock_sleep(100 * MILLISECOND); /* until the next sample is due */
    sim_stall("cuMemGetInfo_v2", SIM_ON_RETURN);
    sim_await_stall();
    allocate(64 * MIB);
    sim_resume();
}

static void allocate_64_mib(void *unused)
{
    allocate(64 * MIB);
}

SCENARIO(an_allocation_that_outlasts_a_background_round, HELPER)
{
    allocate(4 * MIB);
    sim_stall("cuMemAlloc_v2", SIM_ON_ENTRY);
    pthread_t thread = start_thread(allocate_64_mib, NULL);
    sim_await_stall();
    clock_sleep(300 * MILLISECOND);
    sim_resume();
    pthread_join(thread, NULL);
}

SCENARIO(many_pairs, HELPER)
{
    for (int pair = 0; pair < 50000; pair++)
        free_block(allocate(100));
    puts("finished");
    fflush(stdout);
}

SCENARIO(many_pairs_on_a_small_disk, HELPER)
{
    OK(cudaFree(NULL));
    free_block(allocate(100));
    OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){100000, 100000}));
    many_pairs();
}

SCENARIO(many_copies, HELPER)
{
    char host = 0;
    void *block = allocate(1);
    for (int copy = 0; copy < 1000; copy++)
        OK(cudaMemcpy(&host, block, 1, cudaMemcpyDeviceToHost));
}

/* As a daemon does, but with no moment at which a descriptor is closed. */
SCENARIO(the_logs_descriptor_becomes_the_programs, HELPER)
{
    struct stat log;
    struct stat each;
    allocate(1);
    clock_sleep(300 * MILLISECOND);
    const char *path = getenv("GPUPOOL_LOG");
    OK(stat(path ? path : "", &log));
    for (int descriptor = 3; descriptor < 64; descriptor++)
        if (fstat(descriptor, &each) == 0 && each.st_ino == log.st_ino)
            EXPECT(dup2(STDOUT_FILENO, descriptor), descriptor);
    allocate(2);
}

SCENARIO(only_counting_devices, HELPER)
{
    OK(cudaGetDeviceCount(&(int){0}));
    OK(CU(cuDeviceTotalMem_v2)(&(size_t){0}, 0));
}

SCENARIO(an_exit_with_3, HELPER)
{
    allocate(1);
    exit(3);
}
