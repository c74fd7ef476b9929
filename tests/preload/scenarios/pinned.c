/* Pinned host memory is reused only when the device has done with it. */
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

SCENARIO(a_pinned_free_waits_for_a_second_contexts_copy, POOLED_ONLY)
{
    unsigned *block = allocate_pinned(4 * MIB, cudaHostAllocPortable);
    CUcontext owner = current_context();
    CUcontext user = new_context();
    struct kernels kernels = load_kernels();
    cudaStream_t stream = new_stream();
    void *source = allocate(MIB);
    fill_slowly(kernels, stream, source, 1);
    OK(CU(cuMemcpyAsync)((CUdeviceptr)block, (CUdeviceptr)source, 64, stream));

    OK(CU(cuCtxSetCurrent)(owner));
    OK(cudaFreeHost(block));
    EXPECT(allocate_pinned(4 * MIB, cudaHostAllocPortable), block);
    *block = 2;
    OK(CU(cuCtxSetCurrent)(user));
    OK(cudaStreamSynchronize(stream));
    EXPECT(*block, 2);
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

/* As when a forked writer saves one checkpoint while its parent stages the next. */
static void expect_child_to_keep_its_bytes(size_t size)
{
    int go[2];
    int status = -1;
    char *snapshot = memset(allocate_pinned(size, 0), 'A', size);
    OK(pipe(go));
    if (fork() == 0)
        _exit(read(go[0], &(char){0}, 1) != 1 || memchr(snapshot, 'B', size) || snapshot[0] != 'A');
    OK(cudaFreeHost(snapshot));
    char *next = memset(allocate_pinned(size, 0), 'B', size);
    EXPECT(write(go[1], "", 1), 1);
    wait(&status);
    OK(status);
    OK(cudaFreeHost(next));
}

SCENARIO(a_forked_child_never_sees_its_parents_later_pinned_data, BARE_AND_POOLED)
{
    allocate(100);
    for (size_t size = 64 * KIB; size <= 16 * MIB; size *= 16)
        expect_child_to_keep_its_bytes(size);
}

SCENARIO(not_even_beside_a_block_that_lives_on, POOLED_ONLY)
{
    keep_the_cache();
    allocate(100);
    allocate_pinned(100, 0);
    expect_child_to_keep_its_bytes(64 * KIB);
    /* A block that no child has seen is reused as ever. */
    void *block = allocate_pinned(64 * KIB, 0);
    OK(cudaFreeHost(block));
    EXPECT(allocate_pinned(64 * KIB, 0), block);
}
