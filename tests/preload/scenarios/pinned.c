/* Pinned host memory is reused only when the device has done with it. */
#include <dlfcn.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenario.h"

SCENARIO(a_pinned_free_waits_for_kernels_and_copies, BARE_AND_POOLED)
{
    struct kernels kernels = load_kernels();
    cudaStream_t streams[] = {NULL, cudaStreamPerThread, new_stream()};
    void *source = allocate(MIB);
    for (size_t i = 0; i < 6; i++) {
        cudaStream_t stream = streams[i % 3];
        void *block = allocate_pinned(4 * MIB, cudaHostAllocMapped);
        fill_slowly(kernels, stream, i < 3 ? block : source, 1);
        if (i >= 3)
            OK(CU(cuMemcpyAsync)((CUdeviceptr)block, (CUdeviceptr)source, 64, stream));
        OK(cudaFreeHost(block));
        OK(cudaStreamQuery(stream));
    }
}

SCENARIO(a_pinned_free_does_not_wait_for_a_second_context, BARE_AND_POOLED)
{
    allocate(100);
    void *block = allocate_pinned(4 * MIB, 0);
    CUcontext owner = current_context();
    CUcontext other = new_context();
    struct kernels kernels = load_kernels();
    cudaStream_t stream = new_stream();
    fill_behind_gate(kernels, stream, NULL, 0);

    OK(CU(cuCtxSetCurrent)(owner));
    OK(cudaFreeHost(block));
    OK(CU(cuCtxSetCurrent)(other));
    EXPECT(cudaStreamQuery(stream), cudaErrorNotReady);
    open_gate(kernels);
    OK(cudaStreamSynchronize(stream));
}

SCENARIO(a_pinned_block_is_reused_only_after_a_second_contexts_work, POOLED_ONLY)
{
    keep_the_cache();
    allocate(100);
    unsigned *block = allocate_pinned(4 * MIB, cudaHostAllocPortable);
    unsigned *spare = allocate_pinned(4 * MIB, cudaHostAllocPortable);
    CUcontext owner = current_context();
    OK(cudaFreeHost(spare));
    CUcontext user = new_context();
    struct kernels kernels = load_kernels();
    cudaStream_t stream = new_stream();
    fill_behind_gate(kernels, stream, block, 1);

    OK(CU(cuCtxSetCurrent)(owner));
    OK(cudaFreeHost(block));
    EXPECT(allocate_pinned(4 * MIB, cudaHostAllocPortable), spare);
    EXPECT(allocate_pinned(4 * MIB, cudaHostAllocPortable) == block, false);
    OK(CU(cuCtxSetCurrent)(user));
    open_gate(kernels);
    OK(cudaStreamSynchronize(stream));
    OK(CU(cuCtxSetCurrent)(owner));
    EXPECT(allocate_pinned(4 * MIB, cudaHostAllocPortable), block);
}

SCENARIO(pinned_blocks_are_reused_by_flags, POOLED_ONLY)
{
    keep_the_cache();
    allocate(100);
    char *blocks[8];
    for (unsigned flags = 0; flags < 8; flags++) {
        blocks[flags] = allocate_pinned(4 * MIB, flags);
        memset(blocks[flags], (int)flags + 1, 64);
        OK(cudaFreeHost(blocks[flags]));
    }
    for (unsigned flags = 0; flags < 8; flags++) {
        EXPECT(allocate_pinned(4 * MIB, flags), blocks[flags]);
        EXPECT(blocks[flags][0], flags + 1);
    }
}

SCENARIO(a_reset_takes_pinned_blocks_with_it, BARE_AND_POOLED)
{
    for (int round = 0; round < 3; round++) {
        allocate(100);
        char *stale = allocate_pinned(4 * MIB, 0);
        char *block = allocate_pinned(4 * MIB, 0);
        stale[0] = block[0] = 1;
        OK(cudaFreeHost(block));
        OK(cudaDeviceReset());
        EXPECT(cudaFreeHost(stale), cudaErrorInvalidValue);
    }
}

struct snapshot_check {
    int go[2];
    const char *bytes;
    size_t size;
};

static int check_snapshot(void *data)
{
    const struct snapshot_check *check = data;
    _exit(read(check->go[0], &(char){0}, 1) != 1 || memchr(check->bytes, 'B', check->size) ||
          check->bytes[0] != 'A');
}

enum way_to_fork {
    BY_FORK,
    BY_FORK_WITHOUT_HANDLERS,
    BY_CLONE
};

static void start_child(enum way_to_fork way, struct snapshot_check *check)
{
    static alignas(64) char stack[256 * KIB];
    pid_t (*without_handlers)(void) = (pid_t(*)(void))dlsym(RTLD_DEFAULT, "_Fork");
    if (way == BY_CLONE)
        EXPECT(clone(check_snapshot, stack + sizeof stack, SIGCHLD, check) > 0, true);
    else if ((way == BY_FORK_WITHOUT_HANDLERS && without_handlers ? without_handlers() : fork()) ==
             0)
        check_snapshot(check);
}

/* As when a forked writer saves one checkpoint while its parent stages the next. */
static void expect_child_to_keep_its_bytes(enum way_to_fork way, size_t size)
{
    int status = -1;
    char *snapshot = memset(allocate_pinned(size, 0), 'A', size);
    struct snapshot_check check = {.bytes = snapshot, size};
    OK(pipe(check.go));
    start_child(way, &check);
    OK(cudaFreeHost(snapshot));
    char *next = memset(allocate_pinned(size, 0), 'B', size);
    EXPECT(write(check.go[1], "", 1), 1);
    wait(&status);
    OK(status);
    OK(cudaFreeHost(next));
}

static void expect_children_to_keep_their_bytes(enum way_to_fork way)
{
    allocate(100);
    for (size_t size = 64 * KIB; size <= 16 * MIB; size *= 16)
        expect_child_to_keep_its_bytes(way, size);
}

SCENARIO(a_forked_child_never_sees_its_parents_later_pinned_data, BARE_AND_POOLED)
{
    expect_children_to_keep_their_bytes(BY_FORK);
}

SCENARIO(nor_does_the_child_of_a_fork_without_handlers, BARE_AND_POOLED)
{
    expect_children_to_keep_their_bytes(BY_FORK_WITHOUT_HANDLERS);
}

SCENARIO(nor_does_the_child_of_a_clone, BARE_AND_POOLED)
{
    expect_children_to_keep_their_bytes(BY_CLONE);
}

SCENARIO(not_even_beside_a_block_that_lives_on, POOLED_ONLY)
{
    keep_the_cache();
    allocate(100);
    allocate_pinned(100, 0);
    expect_child_to_keep_its_bytes(BY_FORK, 64 * KIB);
    /* A block that no child has seen is reused as ever. */
    void *block = allocate_pinned(64 * KIB, 0);
    OK(cudaFreeHost(block));
    EXPECT(allocate_pinned(64 * KIB, 0), block);
}
