/* What only the simulated driver can show of GPUPOOL_COPY_THREADS. */
#include <dirent.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "staging.h"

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

SCENARIO(threads_and_one_bounded_ring_come_with_the_first_large_copy, POOLED_ONLY)
{
    stage_copies();
    char *block = allocate(LARGE);
    int before = count_threads();
    OK(cudaMemcpy(block, "small", 6, cudaMemcpyHostToDevice));
    EXPECT(count_threads(), before);
    EXPECT(sim_pinned_bytes(), 0);
    for (int round = 0; round < 2; round++) {
        copy_both_ways(block);
        EXPECT(count_threads(), before + (stages(LARGE) ? 7 : 0));
        EXPECT(sim_pinned_bytes(), stages(LARGE) ? 32 * MIB : 0);
    }
}

static void expect_no_staging(void)
{
    copy_both_ways(allocate(LARGE));
    expect_staged(0);
    EXPECT(sim_pinned_bytes(), 0);
}

SCENARIO(nothing_is_staged_by_default, POOLED_ONLY)
{
    expect_no_staging();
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
    setenv("SIM_HOST_MIB", "16", 1);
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
    EXPECT(sim_pinned_bytes(), stages(LARGE) ? 64 * MIB : 0);
}

static void expect_refused_whole(char *target)
{
    char *host = new_noise(LARGE, 1);
    OK(cudaMemset(target, 5, MIB));
    EXPECT(cudaMemcpy(target, host, LARGE, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
    expect_filled(target, 0x05050505);
    expect_staged(0);
    free(host);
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
            sim_fail(calls[i], skip, 1, CUDA_ERROR_UNKNOWN);
            copy_both_ways(block);
            expect_staged(1);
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
    char *host = new_noise(LARGE, 1);
    OK(cudaMemcpyAsync(block, host, LARGE, cudaMemcpyHostToDevice, new_stream()));
    free(host);
}

SCENARIO(a_staged_copy_that_fails_leaves_nothing_writing_to_the_ring, POOLED_ONLY)
{
    setenv("SIM_COPY_MICROSECONDS", "200000", 1);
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

SCENARIO(a_stuck_staged_copy_holds_up_no_other_copy_and_breaks_no_capture, POOLED_ONLY)
{
    stage_copies();
    char *blocks[] = {allocate(LARGE), allocate(LARGE)};
    cudaStream_t capturing = new_stream();
    sim_stall("cuMemcpyHtoDAsync_v2", SIM_ON_ENTRY);
    pthread_t stuck = start_thread(copy_on_a_stream, blocks[0]);
    sim_await_stall();
    copy_both_ways(blocks[1]);
    OK(cudaStreamBeginCapture(capturing, cudaStreamCaptureModeGlobal));
    sim_resume();
    OK(pthread_join(stuck, NULL));
    OK(end_capture(capturing));
    expect_staged(1);
}
