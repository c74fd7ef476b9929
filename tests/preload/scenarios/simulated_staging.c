/* What only the simulated driver can show of GPUPOOL_COPY_THREADS. */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "staging.h"

/* The host, as these stand-ins for glibc's functions show it to gpupool. */
static struct {
    int idle_percent; /* of each CPU; 0 shows the real host */
    bool lacks_populating;
    bool exits_amid_a_copy; /* as a signal handler would, whose exit releases the runtime's context
                             */
    atomic_bool stalls_a_worker; /* the next to fault pages in, until it is moved to one CPU */
    _Atomic pid_t stalled;
} host;

#define ALL_IDLE 99
#define ALL_BUSY 1
#define STAND_IN __attribute__((visibility("default"), no_sanitize("thread")))

STAND_IN FILE *fopen(const char *path, const char *mode)
{
    if (!host.idle_percent || strcmp(path, "/proc/stat") != 0)
        return ((__typeof__(fopen) *)dlsym(RTLD_NEXT, "fopen64"))(path, mode);
    static int readings;
    int ticks = 100 * ++readings;
    int idle = host.idle_percent * readings;
    FILE *file = tmpfile();
    for (int cpu = 0; file && cpu < CPU_SETSIZE; cpu++)
        fprintf(file, "cpu%d %d 0 0 %d 0 0 0 0\n", cpu, ticks - idle, idle);
    OK(!file || fseek(file, 0, SEEK_SET));
    return file;
}

STAND_IN int madvise(void *start, size_t length, int advice)
{
    enum {
        FIRST_POPULATING_ADVICE = 22
    };
    pid_t self = (pid_t)syscall(SYS_gettid);
    if (advice >= FIRST_POPULATING_ADVICE && self == getpid() && host.exits_amid_a_copy)
        exit(CU(cuDevicePrimaryCtxRelease_v2)(0));
    if (advice >= FIRST_POPULATING_ADVICE && self != getpid() &&
        atomic_exchange(&host.stalls_a_worker, false)) {
        host.stalled = self;
        EVENTUALLY(!host.stalled);
    }
    return (int)syscall(SYS_madvise, start, length,
                        host.lacks_populating && advice >= FIRST_POPULATING_ADVICE ? -1 : advice);
}

STAND_IN int sched_setaffinity(pid_t thread, size_t size, const cpu_set_t *cpus)
{
    if (CPU_COUNT_S(size, cpus) == 1 && thread == host.stalled)
        host.stalled = 0;
    return (int)syscall(SYS_sched_setaffinity, thread, size, cpus);
}

static void copy_both_ways(char *block)
{
    static uint64_t round;
    char *sent = new_noise(LARGE, ++round);
    char *back = malloc(LARGE);
    OK(cudaMemcpy(block, sent, LARGE, cudaMemcpyHostToDevice));
    OK(cudaMemcpy(back, block, LARGE, cudaMemcpyDeviceToHost));
    OK(memcmp(back, sent, LARGE));
    free(sent);
    free(back);
}

static int count_threads(void)
{
    int count = -2;
    DIR *tasks = opendir("/proc/self/task");
    while (tasks && readdir(tasks))
        count++;
    if (tasks)
        closedir(tasks);
    return count;
}

SCENARIO(threads_and_one_ring_come_with_large_copies_and_go_after_them, POOLED_ONLY)
{
    stage_copies();
    char *block = allocate(LARGE);
    static char sent[4 * MIB];
    int before = count_threads();
    OK(cudaMemcpy(block, "small", 6, cudaMemcpyHostToDevice));
    EXPECT(sim_pinned_bytes(), 0);
    for (int round = 0; round < 2; round++) {
        EVENTUALLY(count_threads() == before && sim_pinned_bytes() == 0);
        for (bool has_all = false; !has_all;) {
            OK(cudaMemcpy(block, sent, sizeof sent, cudaMemcpyHostToDevice));
            has_all = count_threads() == before + staging_threads() - 1;
        }
        EXPECT(sim_pinned_bytes(), stages(LARGE) ? RING : 0);
    }
}

static void expect_no_staging(void)
{
    copy_both_ways(allocate(LARGE));
    expect_staged(0);
    EXPECT(sim_pinned_bytes(), 0);
}

static void copy_to_device(char *block, size_t size)
{
    char *sent = new_noise(size, 1);
    OK(cudaMemcpy(block, sent, size, cudaMemcpyHostToDevice));
    expect_on_device(block, sent, size);
    free(sent);
}

SCENARIO(by_default_staging_starts_once_much_has_been_copied, POOLED_ONLY)
{
    host.idle_percent = ALL_IDLE;
    char *block = allocate(64 * MIB);
    int before = count_threads();
    copy_to_device(block, LARGE);
    expect_staged(0);
    EXPECT(count_threads(), before);
    EXPECT(sim_pinned_bytes(), 0);
    copy_to_device(block, 64 * MIB);
    expect_staged(1);
}

static void expect_much_copying_to_stay_with_the_driver(int idle_percent)
{
    host.idle_percent = idle_percent;
    char *block = allocate(64 * MIB);
    int before = count_threads();
    copy_to_device(block, 64 * MIB);
    expect_staged(0);
    EXPECT(count_threads(), before);
    EXPECT(sim_pinned_bytes(), 0);
}

SCENARIO(by_default_nothing_is_staged_while_the_cpus_are_busy, POOLED_ONLY)
{
    expect_much_copying_to_stay_with_the_driver(ALL_BUSY);
}

SCENARIO(by_default_nothing_is_staged_in_observe_mode, POOLED_ONLY)
{
    setenv("GPUPOOL_MODE", "observe", 1);
    expect_much_copying_to_stay_with_the_driver(ALL_IDLE);
}

SCENARIO(nothing_is_staged_with_no_threads, POOLED_ONLY)
{
    setenv("GPUPOOL_COPY_THREADS", "0", 1);
    expect_much_copying_to_stay_with_the_driver(ALL_IDLE);
}

SCENARIO(by_default_copies_go_back_to_the_driver_where_it_is_quicker, POOLED_ONLY)
{
    static char bytes[MIB];
    host.idle_percent = ALL_IDLE;
    setenv("SIM_COPY_MICROSECONDS", "50000", 1);
    char *block = allocate(64 * MIB);
    copy_to_device(block, 64 * MIB);
    expect_staged(1);
    for (int i = 0; i < 100; i++)
        OK(cudaMemcpy(bytes, block, MIB, cudaMemcpyDeviceToHost));
    EXPECT(staged_since_last_asked() < 10, true);
}

/* gpupool asks for the stream's context once in each copy that it examines. */
static unsigned long examined_among(int copies, char *block, size_t size)
{
    static char bytes[2 * MIB];
    unsigned long before = sim_calls("cuStreamGetCtx");
    for (int i = 0; i < copies; i++)
        OK(cudaMemcpy(block, bytes, size, cudaMemcpyHostToDevice));
    return sim_calls("cuStreamGetCtx") - before;
}

SCENARIO(by_default_few_of_many_small_copies_are_examined_but_a_larger_one_is, POOLED_ONLY)
{
    host.idle_percent = ALL_BUSY;
    char *block = allocate(2 * MIB);
    EXPECT(examined_among(8, block, MIB), 8);
    EVENTUALLY(examined_among(32, block, MIB) == 2);
    EVENTUALLY(examined_among(1, block, MIB) == 1);
    EXPECT(examined_among(1, block, 2 * MIB), 1);
}

SCENARIO(without_populating_advice_the_caller_meets_guarded_pages_first, POOLED_ONLY)
{
    host.lacks_populating = true;
    stage_copies();
    copy_through_guarded_pages();
    expect_staged(2);
}

SCENARIO(a_worker_that_has_lost_its_cpu_gets_the_callers, POOLED_ONLY)
{
    stage_copies();
    char *block = allocate(LARGE);
    host.stalls_a_worker = true;
    while (stages(LARGE) && host.stalls_a_worker)
        copy_both_ways(block);
}

SCENARIO(nothing_is_staged_on_one_cpu, POOLED_ONLY)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    OK(sched_setaffinity(0, sizeof one, &one));
    stage_copies();
    expect_no_staging();
}

SCENARIO(nothing_is_staged_for_a_device_that_reads_pageable_memory, POOLED_ONLY)
{
    setenv("SIM_HOST_PAGE_TABLES", "1", 1);
    stage_copies();
    expect_no_staging();
}

SCENARIO(nothing_is_staged_and_no_error_is_left_where_nothing_can_be_pinned, POOLED_ONLY)
{
    setenv("SIM_HOST_MIB", "1", 1);
    stage_copies();
    expect_no_staging();
    OK(cudaGetLastError());
}

SCENARIO(each_device_stages_only_its_own_memory, POOLED_ONLY)
{
    stage_copies();
    char *on_first = allocate(LARGE);
    OK(cudaSetDevice(1));
    copy_both_ways(on_first);
    EXPECT(sim_pinned_bytes(), 0);
    copy_both_ways(allocate(LARGE));
    OK(cudaSetDevice(0));
    copy_both_ways(on_first);
    expect_staged(2);
}

static void expect_refused_whole(char *target)
{
    char *sent = new_noise(LARGE, 1);
    OK(cudaMemset(target, 5, MIB));
    EXPECT(cudaMemcpy(target, sent, LARGE, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
    expect_filled(target, 0x05050505);
    expect_staged(0);
    free(sent);
}

SCENARIO(a_large_copy_over_a_gap_between_handles_writes_nothing, POOLED_ONLY)
{
    stage_copies();
    allocate(1);
    char *range = map_handles(3);
    OK(CU(cuMemUnmap)((CUdeviceptr)range + HANDLE, HANDLE));
    expect_refused_whole(range);
}

SCENARIO(a_large_copy_over_two_of_the_drivers_allocations_writes_nothing, POOLED_ONLY)
{
    char *blocks[2];
    stage_copies();
    allocate(1);
    for (size_t i = 0; i < 2; i++)
        OK(cudaMallocAsync((void **)&blocks[i], 32 * MIB, NULL));
    EXPECT(blocks[1], blocks[0] + 32 * MIB);
    expect_refused_whole(blocks[0]);
}

SCENARIO(a_staged_copy_that_fails_midway_is_made_again_by_the_driver, POOLED_ONLY)
{
    static const char *const calls[] = {"cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2",
                                        "cuEventRecord", "cuEventSynchronize"};
    stage_copies();
    char *block = allocate(LARGE);
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        for (unsigned skip = 0; skip < 4; skip += 3) {
            unsigned long before = sim_calls(calls[i]);
            sim_fail(calls[i], skip, 1, CUDA_ERROR_UNKNOWN);
            copy_both_ways(block);
            /* A copy waits for an event only where the threads are ahead of the device. */
            expect_staged(sim_calls(calls[i]) - before > skip ? 1 : 2);
        }
    }
}

SCENARIO(a_child_forked_before_cuda_starts_has_threads_of_its_own, POOLED_ONLY)
{
    int status;
    stage_copies();
    pid_t child = fork();
    copy_both_ways(allocate(LARGE));
    expect_staged(2);
    if (child == 0)
        _exit(0);
    waitpid(child, &status, 0);
    OK(status);
}

static void copy_by_default_stream(void *block)
{
    copy_both_ways(block);
}

static void copy_on_a_stream(void *block)
{
    char *sent = new_noise(LARGE, 1);
    OK(cudaMemcpyAsync(block, sent, LARGE, cudaMemcpyHostToDevice, new_stream()));
    free(sent);
}

SCENARIO(a_staged_copy_that_fails_leaves_nothing_writing_to_the_ring, POOLED_ONLY)
{
    setenv("SIM_COPY_MICROSECONDS", "50000", 1);
    stage_copies();
    char *block = allocate(LARGE);
    sim_fail("cuMemcpyDtoHAsync_v2", 2, 1, CUDA_ERROR_UNKNOWN);
    sim_stall("cuMemcpyDtoH_v2", SIM_ON_ENTRY);
    pthread_t failing = start_thread(copy_by_default_stream, block);
    sim_await_stall();
    OK(cudaStreamQuery(NULL));
    sim_resume();
    OK(pthread_join(failing, NULL));
}

SCENARIO(a_copy_that_waits_for_its_stream_leaves_the_threads_to_others, POOLED_ONLY)
{
    stage_copies();
    struct kernels kernels = load_kernels();
    fill_behind_gate(kernels, NULL, NULL, 0);
    pthread_t waiting = start_thread(copy_by_default_stream, allocate(LARGE));
    EVENTUALLY(!stages(LARGE) || sim_calls("cuStreamSynchronize") > 0);
    copy_on_a_stream(allocate(LARGE));
    expect_staged(1);
    open_gate(kernels);
    OK(pthread_join(waiting, NULL));
}

SCENARIO(a_stuck_staged_copy_holds_up_no_other_device_and_breaks_no_capture, POOLED_ONLY)
{
    stage_copies();
    allocate(1);
    cudaStream_t capturing = new_stream();
    if (!stages(LARGE))
        return;
    sim_stall("cuMemcpyHtoDAsync_v2", SIM_ON_ENTRY);
    pthread_t stuck = start_thread(copy_on_a_stream, allocate(LARGE));
    sim_await_stall();
    OK(cudaSetDevice(1));
    uint64_t began = clock_now();
    OK(cudaMemset(allocate(1), 0, 1));
    EXPECT(clock_now() - began < 3 * SECOND, true); /* when the gate would give way */
    OK(cudaSetDevice(0));
    OK(cudaStreamBeginCapture(capturing, cudaStreamCaptureModeGlobal));
    sim_resume();
    OK(pthread_join(stuck, NULL));
    OK(end_capture(capturing));
    expect_staged(1);
}

static void set_last_byte(void *block)
{
    OK(cudaMemset((char *)block + LARGE - 1, 0, 1));
}

SCENARIO(other_threads_wait_for_a_long_staged_copy_while_it_advances, POOLED_ONLY)
{
    stage_copies();
    char *block = allocate(LARGE);
    if (!stages(LARGE))
        return;
    sim_stall("cuMemcpyHtoDAsync_v2", SIM_ON_ENTRY);
    pthread_t copying = start_thread(copy_on_a_stream, block);
    sim_await_stall();
    pthread_t setting = start_thread(set_last_byte, block);
    clock_sleep(1600 * MILLISECOND);
    sim_stall("cuMemcpyHtoDAsync_v2", SIM_ON_ENTRY);
    sim_resume();
    sim_await_stall();
    clock_sleep(1600 * MILLISECOND);
    EXPECT(pthread_tryjoin_np(setting, NULL), EBUSY);
    sim_resume();
    OK(pthread_join(copying, NULL));
    OK(pthread_join(setting, NULL));
}

SCENARIO(a_signal_handler_may_exit_amid_a_staged_copy, POOLED_ONLY)
{
    static char sent[LARGE];
    stage_copies();
    char *block = allocate(LARGE);
    host.exits_amid_a_copy = true;
    while (stages(LARGE))
        OK(cudaMemcpy(block, sent, LARGE, cudaMemcpyHostToDevice));
}
