/* Odd arguments, wrong frees and faults. */
#include "scenario.h"

SCENARIO(zero_sizes_and_nulls, BARE_AND_POOLED)
{
    void *block = (void *)1;
    CUdeviceptr address = 1;
    free_block(allocate(100));
    OK(cudaMalloc(&block, 0));
    EXPECT(block, NULL);
    EXPECT(CU(cuMemAlloc_v2)(&address, 0), CUDA_ERROR_INVALID_VALUE);
    EXPECT(address, 0);
    EXPECT(CU(cuMemAlloc_v2)(NULL, 100), CUDA_ERROR_INVALID_VALUE);
    OK(CU(cuMemFree_v2)(0));
    OK(cudaFree(NULL));
    OK(cudaFreeAsync(NULL, new_stream()));
}

SCENARIO(requests_too_large_for_any_card, BARE_AND_POOLED | WHOLE_CARD)
{
    const size_t sizes[] = {4096 * GIB, SIZE_MAX / 2 + 1, SIZE_MAX - MIB, SIZE_MAX - 1, SIZE_MAX};
    free_block(allocate(100));
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        void *block = (void *)1;
        EXPECT(cudaMalloc(&block, sizes[i]), cudaErrorMemoryAllocation);
        EXPECT(block, NULL);
        EXPECT(cudaGetLastError(), cudaErrorMemoryAllocation);
    }
    free_block(allocate(100));
}

SCENARIO(blocks_are_aligned_and_apart, BARE_AND_POOLED)
{
    enum {
        COUNT = 24
    };
    unsigned char *blocks[COUNT];
    size_t sizes[COUNT];
    free_block(allocate(32 * MIB));
    for (int i = 0; i < COUNT; i++) {
        sizes[i] = 1 + ((size_t)1 << i) / 3;
        blocks[i] = allocate(sizes[i]);
        EXPECT((uintptr_t)blocks[i] % 512, 0);
        OK(cudaMemset(blocks[i], i, sizes[i]));
    }
    for (int i = 0; i < COUNT; i++) {
        unsigned char ends[2];
        OK(cudaMemcpy(&ends[0], blocks[i], 1, cudaMemcpyDeviceToHost));
        OK(cudaMemcpy(&ends[1], blocks[i] + sizes[i] - 1, 1, cudaMemcpyDeviceToHost));
        EXPECT(ends[0] == i && ends[1] == i, true);
    }
}

SCENARIO(interior_and_double_frees_are_refused, BARE_AND_POOLED)
{
    cudaStream_t stream = new_stream();
    free_block(allocate(16 * MIB));
    for (size_t size = 4 * KIB; size <= 4 * MIB; size *= 1024) {
        char *first = allocate(size);
        char *neighbour = allocate(size);
        OK(cudaMemset(neighbour, 0x11, size));
        EXPECT(cudaFree(first + 512), cudaErrorInvalidValue);
        EXPECT(cudaFreeAsync(first + 512, stream), cudaErrorInvalidValue);
        OK(cudaFree(first));
        EXPECT(cudaFree(first), cudaErrorInvalidValue);
        EXPECT(cudaFreeAsync(first, stream), cudaErrorInvalidValue);
        expect_filled(neighbour, 0x11111111);
        OK(cudaFree(neighbour));
    }
}

SCENARIO(foreign_pointers_go_to_the_driver, BARE_AND_POOLED)
{
    CUdeviceptr managed = 0;
    int on_the_stack = 0;
    allocate(100);
    OK(CU(cuMemAllocManaged)(&managed, MIB, CU_MEM_ATTACH_GLOBAL));
    OK(cudaFree((void *)managed));
    EXPECT(cudaFree((void *)managed), cudaErrorInvalidValue);
    EXPECT(cudaFree(&on_the_stack), cudaErrorInvalidValue);
}

SCENARIO(without_a_context_only_free_works, BARE_AND_POOLED)
{
    CUdeviceptr address;
    void *block = allocate(4 * MIB);
    free_block(allocate(4 * MIB));
    OK(CU(cuCtxSetCurrent)(NULL));
    EXPECT(CU(cuMemAlloc_v2)(&address, 4 * MIB), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT(CU(cuMemFreeAsync)((CUdeviceptr)block, NULL), CUDA_ERROR_INVALID_CONTEXT);
    OK(CU(cuMemFree_v2)((CUdeviceptr)block));
    EXPECT(current_context(), NULL);
}

SCENARIO(a_kernel_fault_shows_in_free_and_in_every_later_allocation,
         BARE_AND_POOLED | WAITING_FREES)
{
    struct kernels kernels = load_kernels();
    void *block = allocate(4 * MIB);
    free_block(allocate(4 * MIB));
    fill_after(kernels, new_stream(), (void *)4096, 1, 0);
    EXPECT(cudaFree(block), cudaErrorIllegalAddress);
    EXPECT(cudaMalloc(&block, 4 * MIB), cudaErrorIllegalAddress);
}

SCENARIO(a_freed_block_is_reused, POOLED_ONLY)
{
    void *block = allocate(4 * MIB);
    OK(cudaMemset(block, 0x22, 4 * MIB));
    free_block(block);
    EXPECT(allocate(4 * MIB), block);
    expect_filled(block, 0x22222222);
}
