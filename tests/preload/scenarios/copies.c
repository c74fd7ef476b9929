/* Large copies of pageable memory keep CUDA's rules, whoever stages them. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../random.h"
#include "staging.h"

SCENARIO(large_copies_keep_every_byte_at_odd_sizes_and_offsets, BARE_AND_POOLED)
{
    static const size_t sizes[] = {MIB - 1,     MIB,  2 * MIB + 1,  4 * MIB - 1,
                                   4 * MIB + 1, RING, 16 * MIB + 1, LARGE};
    const size_t span = LARGE + 8 * KIB;
    stage_copies();
    char *block = allocate(span);
    char *source = new_noise(span, 1);
    char *target = new_pageable(span);
    char *expected = new_pageable(span);
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        char *from = source + i * 13;
        size_t on_device = i * 1031;
        size_t on_host = i * 63;
        OK(cudaMemset(block, 7, span));
        OK(cudaMemcpy(block + on_device, from, sizes[i], cudaMemcpyHostToDevice));
        memcpy((char *)memset(expected, 7, span) + on_device, from, sizes[i]);
        expect_on_device(block, expected, span);

        memset(target, 9, span);
        OK(cudaMemcpy(target + on_host, block + on_device, sizes[i], cudaMemcpyDeviceToHost));
        memcpy((char *)memset(expected, 9, span) + on_host, from, sizes[i]);
        OK(memcmp(target, expected, span));
        EXPECT(staged_since_last_asked(), stages(sizes[i]) ? 2 : 0);
    }
    free(source);
    free(target);
    free(expected);
}

SCENARIO(a_huge_staged_copy_keeps_every_byte, POOLED_ONLY)
{
    const size_t size = 257 * MIB + 1;
    stage_copies();
    setenv("SIM_COPY_MICROSECONDS", "0", 1);
    char *block = allocate(size);
    char *host = new_noise(size, 1);
    OK(cudaMemcpy(block, host, size, cudaMemcpyHostToDevice));
    expect_on_device(block, host, size);
    memset(host, 0, size);
    OK(cudaMemcpy(host, block, size, cudaMemcpyDeviceToHost));
    expect_on_device(block, host, size);
    expect_staged(2);
    free(host);
}

typedef CUresult any_copy(void *to, const void *from, size_t size, CUstream ignored_by_some);

static const struct form {
    const char *to_device;
    const char *to_host;
    CUstream meant_by_null;
} forms[] = {{"cuMemcpyHtoD_v2", "cuMemcpyDtoH_v2", CU_STREAM_LEGACY},
             {"cuMemcpyHtoD_v2_ptds", "cuMemcpyDtoH_v2_ptds", CU_STREAM_PER_THREAD},
             {"cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2", CU_STREAM_LEGACY},
             {"cuMemcpyHtoDAsync_v2_ptsz", "cuMemcpyDtoHAsync_v2_ptsz", CU_STREAM_PER_THREAD},
             {"cuMemcpy", "cuMemcpy", CU_STREAM_LEGACY},
             {"cuMemcpy_ptds", "cuMemcpy_ptds", CU_STREAM_PER_THREAD},
             {"cuMemcpyAsync", "cuMemcpyAsync", CU_STREAM_LEGACY},
             {"cuMemcpyAsync_ptsz", "cuMemcpyAsync_ptsz", CU_STREAM_PER_THREAD}};

static void expect_order(struct kernels kernels, const struct form *form, CUstream given,
                         CUstream meant)
{
    /* Shared by the rounds, because new pages cost far more than the copies. */
    static char *block;
    static char *host;
    static char *kept;
    static unsigned round;
    if (!block) {
        block = allocate(LARGE);
        host = new_noise(LARGE, 0);
        kept = new_noise(LARGE, 0);
    }
    write_noise(host, LARGE, ++round);
    write_noise(kept, LARGE, round);
    fill_slowly(kernels, meant, block, 1);
    OK(((any_copy *)driver_symbol(form->to_device))(block, host, LARGE, given));
    memset(host, 0, LARGE);
    fill_slowly(kernels, meant, block + MIB, 0x02020202);
    memset(kept + MIB, 2, FILLED_WORDS * sizeof(unsigned));
    OK(((any_copy *)driver_symbol(form->to_host))(host, block, LARGE, given));
    OK(memcmp(host, kept, LARGE));
    expect_staged(2);
}

SCENARIO(each_form_of_large_copy_keeps_its_place_and_is_done_with_the_host, BARE_AND_POOLED)
{
    stage_copies();
    struct kernels kernels = load_kernels();
    cudaStream_t stream = new_stream();
    for (const struct form *form = forms; form < forms + sizeof forms / sizeof *forms; form++)
        expect_order(kernels, form, NULL, form->meant_by_null);
    expect_order(kernels, &forms[2], stream, stream);
    expect_order(kernels, &forms[0], NULL, CU_STREAM_PER_THREAD);
    expect_order(kernels, &forms[1], NULL, CU_STREAM_LEGACY);
}

static void write_first_words(void *host)
{
    memset(host, 3, FILLED_WORDS * sizeof(unsigned));
}

SCENARIO(a_staged_copy_reads_its_source_after_the_work_before_it, POOLED_ONLY)
{
    stage_copies();
    struct kernels kernels = load_kernels();
    char *block = allocate(LARGE);
    for (const struct form *form = forms; form < forms + 2; form++) {
        char *host = new_noise(LARGE, 1);
        fill_after(kernels, NULL, NULL, 0, 200000);
        OK(CU(cuLaunchHostFunc)(NULL, write_first_words, host));
        OK(((any_copy *)driver_symbol(form->to_device))(block, host, LARGE, NULL));
        expect_filled(block, 0x03030303);
        free(host);
    }
}

SCENARIO(a_small_copy_takes_its_source_at_once_and_waits_for_no_stream, BARE_AND_POOLED)
{
    stage_copies();
    struct kernels kernels = load_kernels();
    cudaStream_t stream = new_stream();
    char *block = allocate(2 * MIB);
    char *host = new_noise(2 * MIB, 1);
    fill_behind_gate(kernels, stream, block, 1);
    OK(cudaMemcpyAsync(block, host, 2 * MIB, cudaMemcpyHostToDevice, stream));
    EXPECT(cudaStreamQuery(stream), cudaErrorNotReady);

    /* Another copy meanwhile must leave the bytes that are still waiting alone. */
    write_noise(host, 2 * MIB, 2);
    OK(cudaMemcpyAsync(host, allocate(2 * MIB), 2 * MIB, cudaMemcpyDeviceToHost, new_stream()));
    open_gate(kernels);
    OK(cudaStreamSynchronize(stream));
    write_noise(host, 2 * MIB, 1);
    expect_on_device(block, host, 2 * MIB);
    expect_staged(1);
    free(host);
}

SCENARIO(the_runtimes_large_copies_wait_for_no_other_stream, BARE_AND_POOLED)
{
    stage_copies();
    struct kernels kernels = load_kernels();
    cudaStream_t busy = new_stream();
    cudaStream_t stream = new_stream();
    char *block = allocate(LARGE);
    char *host = new_noise(LARGE, 1);
    fill_behind_gate(kernels, busy, NULL, 0);
    OK(cudaMemcpyAsync(block, host, LARGE, cudaMemcpyHostToDevice, stream));
    OK(cudaMemcpyAsync(host, block, LARGE, cudaMemcpyDefault, stream));
    OK(cudaMemcpy(block, host, LARGE, cudaMemcpyDefault));
    OK(cudaMemcpyAsync(host, block, LARGE, cudaMemcpyDeviceToHost, NULL));
    EXPECT(cudaStreamQuery(busy), cudaErrorNotReady);
    open_gate(kernels);
    expect_staged(4);
    free(host);
}

SCENARIO(large_copies_on_other_streams_neither_wait_nor_mix, BARE_AND_POOLED)
{
    cudaStream_t blocking;
    stage_copies();
    struct kernels kernels = load_kernels();
    cudaStream_t stream = new_stream();
    char *blocks[] = {allocate(LARGE), allocate(LARGE)};
    char *sent[] = {new_noise(LARGE, 1), new_noise(LARGE, 2)};
    OK(cudaStreamCreateWithFlags(&blocking, cudaStreamDefault));
    fill_behind_gate(kernels, blocking, NULL, 0);
    OK(CU(cuMemcpyHtoD_v2_ptds)((CUdeviceptr)blocks[0], sent[1], LARGE));
    OK(CU(cuMemcpyHtoDAsync_v2_ptsz)((CUdeviceptr)blocks[0], sent[0], LARGE, NULL));
    OK(cudaMemcpyAsync(blocks[1], sent[1], LARGE, cudaMemcpyHostToDevice, stream));
    EXPECT(cudaStreamQuery(blocking), cudaErrorNotReady);
    open_gate(kernels);
    OK(cudaDeviceSynchronize());
    for (size_t i = 0; i < 2; i++) {
        expect_on_device(blocks[i], sent[i], LARGE);
        free(sent[i]);
    }
}

SCENARIO(pinned_managed_and_captured_copies_are_the_drivers, BARE_AND_POOLED)
{
    void *managed;
    stage_copies();
    struct kernels kernels = load_kernels();
    cudaStream_t stream = new_stream();
    char *block = allocate(LARGE);
    char *pinned = allocate_pinned(LARGE, 0);
    char *host = new_noise(LARGE, 1);
    OK(cudaMallocManaged(&managed, LARGE, cudaMemAttachGlobal));
    OK(cudaMemcpy(managed, host, LARGE, cudaMemcpyDefault));
    OK(cudaMemcpy(block, managed, LARGE, cudaMemcpyDefault));
    OK(cudaMemcpy(host, pinned, LARGE, cudaMemcpyDefault));

    fill_behind_gate(kernels, stream, NULL, 0);
    OK(cudaMemcpyAsync(block, pinned, LARGE, cudaMemcpyHostToDevice, stream));
    OK(cudaMemcpyAsync(pinned, block, LARGE, cudaMemcpyDeviceToHost, stream));
    EXPECT(cudaStreamQuery(stream), cudaErrorNotReady);
    open_gate(kernels);
    OK(cudaStreamSynchronize(stream));

    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(cudaMemcpyAsync(block, host, LARGE, cudaMemcpyHostToDevice, stream));
    OK(end_capture(stream));
    expect_staged(0);
    free(host);
}

SCENARIO(a_large_copy_that_is_wrong_gets_the_drivers_error_and_writes_nothing, BARE_AND_POOLED)
{
    stage_copies();
    char *block = allocate(128 * MIB);
    char *tail = block + 100 * MIB;
    char *host = new_noise(LARGE, 1);
    OK(cudaMemset(tail, 5, MIB));
    EXPECT(cudaMemcpy(tail, host, LARGE, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
    EXPECT(cudaMemcpy(host, tail, LARGE, cudaMemcpyDeviceToHost), cudaErrorInvalidValue);
    EXPECT(CU(cuMemcpyHtoD_v2)((CUdeviceptr)block, NULL, LARGE), CUDA_ERROR_INVALID_VALUE);
    expect_filled(tail, 0x05050505);
    expect_staged(0);
    free(host);
}

SCENARIO(a_large_copy_may_span_handles_that_the_program_has_mapped, BARE_AND_POOLED)
{
    stage_copies();
    allocate(1);
    char *tensor = map_handles(3) + 3 * MIB;
    char *sent = new_noise(LARGE, 1);
    char *back = new_pageable(LARGE);
    OK(cudaMemcpy(tensor, sent, LARGE, cudaMemcpyHostToDevice));
    expect_on_device(tensor, sent, LARGE);
    OK(cudaMemcpy(back, tensor, LARGE, cudaMemcpyDeviceToHost));
    OK(memcmp(back, sent, LARGE));
    expect_staged(2);
    free(sent);
    free(back);
}

static void round_trip(void *seed)
{
    cudaStream_t stream = new_stream();
    char *block = allocate(LARGE);
    char *sent = new_noise(LARGE, (uintptr_t)seed);
    char *back = new_pageable(LARGE);
    OK(cudaMemcpyAsync(block, sent, LARGE, cudaMemcpyHostToDevice, stream));
    OK(cudaMemcpyAsync(back, block, LARGE, cudaMemcpyDeviceToHost, stream));
    OK(memcmp(back, sent, LARGE));
    free(sent);
    free(back);
}

SCENARIO(large_copies_go_on_after_a_reset_and_a_fork, BARE_AND_POOLED)
{
    int status;
    stage_copies();
    round_trip((void *)1);
    OK(cudaDeviceReset());
    round_trip((void *)2);

    char *block = allocate(LARGE);
    char *host = new_noise(LARGE, 1);
    pid_t child = fork();
    if (child == 0)
        _exit(CU(cuMemcpyHtoD_v2)((CUdeviceptr)block, host, LARGE));
    waitpid(child, &status, 0);
    EXPECT(status, W_EXITCODE(CUDA_ERROR_NOT_INITIALIZED, 0));
    round_trip((void *)3);
    expect_staged(6);
    free(host);
}

SCENARIO(threads_make_large_copies_at_once, BARE_AND_POOLED)
{
    pthread_t threads[4];
    stage_copies();
    allocate(1);
    for (uintptr_t i = 0; i < 4; i++)
        threads[i] = start_thread(round_trip, (void *)i);
    for (size_t i = 0; i < 4; i++)
        OK(pthread_join(threads[i], NULL));
    EXPECT(staged_since_last_asked() > 0, stages(LARGE));
}

static void make_random_copies(void *seed)
{
    const size_t span = 10 * MIB;
    uint64_t state = (uintptr_t)seed;
    cudaStream_t stream = state % 2 ? new_stream() : NULL;
    char *block = allocate(span);
    char *expected = new_noise(span, state);
    char *host = new_noise(span, state);
    OK(cudaMemcpyAsync(block, host, span, cudaMemcpyHostToDevice, stream));
    for (int step = 0; step < 24; step++) {
        size_t size = MIB + random_below(&state, MIB << random_below(&state, 4));
        size_t at = random_below(&state, span - size);
        write_noise(host, size, state);
        if (random_below(&state, 3) > 0) {
            memcpy(expected + at, host, size);
            OK(cudaMemcpyAsync(block + at, host, size, cudaMemcpyHostToDevice, stream));
        } else {
            OK(cudaMemcpyAsync(host, block + at, size, cudaMemcpyDeviceToHost, stream));
            OK(memcmp(host, expected + at, size));
        }
    }
    OK(cudaStreamSynchronize(stream));
    expect_on_device(block, expected, span);
    free(expected);
    free(host);
}

SCENARIO(random_large_copies_on_six_threads, BARE_AND_POOLED)
{
    pthread_t threads[6];
    stage_copies();
    allocate(1);
    for (uintptr_t i = 0; i < 6; i++)
        threads[i] = start_thread(make_random_copies, (void *)(i + 1));
    for (size_t i = 0; i < 6; i++)
        OK(pthread_join(threads[i], NULL));
    EXPECT(staged_since_last_asked() > 0, stages(LARGE));
}

static struct {
    struct kernels kernels;
    char *block;
    atomic_bool is_done;
} rewriting;

/* Both lie across a border between two pieces, where the copy has to wait for a slot. */
#define FILLED_AT (RING - FILLED_WORDS / 2 * sizeof(unsigned))
#define SET_AT (2 * RING - 1)

static void keep_rewriting(void *by_memset)
{
    for (unsigned round = 0; !rewriting.is_done; round++) {
        if (by_memset)
            OK(cudaMemset(rewriting.block + SET_AT, (int)round, 2));
        else
            fill_after(rewriting.kernels, NULL, rewriting.block + FILLED_AT, round, 0);
        clock_sleep(100 * MICROSECOND);
    }
}

SCENARIO(no_other_threads_work_comes_amid_a_large_copy, BARE_AND_POOLED)
{
    static char host[3 * RING];
    stage_copies();
    rewriting.kernels = load_kernels();
    rewriting.block = allocate(sizeof host);
    OK(cudaMemset(rewriting.block, 0, sizeof host));
    pthread_t threads[] = {start_thread(keep_rewriting, NULL), start_thread(keep_rewriting, host)};
    for (uint64_t done = 0; done < 20; done += stages(LARGE) ? staged_since_last_asked() : 1) {
        OK(cudaMemcpy(host, rewriting.block, sizeof host, cudaMemcpyDeviceToHost));
        OK(memcmp(host + FILLED_AT, host + RING, sizeof(unsigned)));
        EXPECT(host[SET_AT], host[SET_AT + 1]);
    }
    rewriting.is_done = true;
    for (size_t i = 0; i < 2; i++)
        OK(pthread_join(threads[i], NULL));
}

SCENARIO(a_large_copy_meets_guarded_pages_on_the_calling_thread, BARE_AND_POOLED)
{
    stage_copies();
    copy_through_guarded_pages();
}
