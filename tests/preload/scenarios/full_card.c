/* Running out of memory, and not running out because of the cache. */
#include <stdlib.h>

#include "scenario.h"

SCENARIO(a_rescued_allocation_leaves_no_error_and_hides_none, BARE_AND_POOLED)
{
    size_t tenth = free_on_card() / 10;
    free_block(allocate(6 * tenth));
    free_block(allocate(7 * tenth));
    OK(cudaGetLastError());

    EXPECT(cudaFree(&tenth), cudaErrorInvalidValue);
    allocate(8 * tenth);
    EXPECT(cudaGetLastError(), cudaErrorInvalidValue);
}

SCENARIO(a_small_survivor_does_not_strand_a_huge_segment, BARE_AND_POOLED)
{
    size_t tenth = free_on_card() / 10;
    free_block(allocate(6 * tenth));
    allocate(100);
    allocate(2 * MIB);
    allocate(9 * tenth);
}

SCENARIO(another_contexts_cache_is_released_before_a_failure, BARE_AND_POOLED)
{
    OK(cudaFree(NULL));
    CUcontext primary = current_context();
    CUcontext other = new_context();
    size_t tenth = free_on_card() / 10;
    free_block(allocate(7 * tenth));
    OK(CU(cuCtxSetCurrent)(primary));
    allocate(7 * tenth);
    OK(CU(cuCtxDestroy_v2)(other));
}

static void free_after_a_while(void *block)
{
    fill_slowly(load_kernels(), NULL, NULL, 0);
    OK(cudaDeviceSynchronize());
    free_block(block);
}

SCENARIO(a_failing_allocation_waits_for_another_threads_free, POOLED_ONLY)
{
    setenv("GPUPOOL_LIMIT", "100M", 1);
    setenv("GPUPOOL_OOM_WAIT", "20s", 1);
    pthread_t thread = start_thread(free_after_a_while, allocate(60 * MIB));
    allocate(70 * MIB);
    OK(pthread_join(thread, NULL));
}

SCENARIO(freed_memory_counts_as_free, BARE_AND_POOLED)
{
    cudaStream_t stream = new_stream();
    size_t tenth = free_on_card() / 10;
    void *block = allocate(5 * tenth);
    EXPECT(free_on_card() < 6 * tenth, true);
    free_block(block);
    EXPECT(free_on_card() > 9 * tenth, true);
    OK(cudaFreeAsync(allocate(5 * tenth), stream));
    OK(cudaStreamSynchronize(stream));
    EXPECT(free_on_card() > 9 * tenth, true);
    allocate(free_on_card() / 10 * 9);
}

static void cache_nearly_all(void)
{
    free_block(allocate(free_on_card() - 96 * MIB));
}

SCENARIO(other_allocators_get_freed_memory, BARE_AND_POOLED)
{
    const size_t size = 256 * MIB;
    const size_t side = 4096;
    const CUDA_ARRAY_DESCRIPTOR flat = {side, side, CU_AD_FORMAT_FLOAT, 4};
    const CUDA_ARRAY3D_DESCRIPTOR shape = {side, side, 0, CU_AD_FORMAT_FLOAT, 4, 0};
    const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                            .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE}};
    cudaStream_t stream = new_stream();
    CUdeviceptr address;
    size_t pitch;
    CUmemoryPool pool;
    CUmemGenericAllocationHandle handle;
    CUarray array;
    CUmipmappedArray mipmap;
    OK(CU(cuDeviceGetDefaultMemPool)(&pool, 0));

    OK((cache_nearly_all(), CU(cuMemAllocPitch_v2)(&address, &pitch, size / side, side, 4)));
    OK((cache_nearly_all(), CU(cuMemAllocAsync)(&address, size, stream)));
    OK((cache_nearly_all(), CU(cuMemAllocAsync_ptsz)(&address, size, NULL)));
    OK((cache_nearly_all(), CU(cuMemAllocFromPoolAsync)(&address, size, pool, NULL)));
    OK((cache_nearly_all(), CU(cuMemAllocFromPoolAsync_ptsz)(&address, size, pool, NULL)));
    OK((cache_nearly_all(), CU(cuMemCreate)(&handle, size, &properties, 0)));
    OK((cache_nearly_all(), CU(cuArrayCreate_v2)(&array, &flat)));
    OK((cache_nearly_all(), CU(cuArray3DCreate_v2)(&array, &shape)));
    OK((cache_nearly_all(), CU(cuMipmappedArrayCreate)(&mipmap, &shape, 1)));
}
