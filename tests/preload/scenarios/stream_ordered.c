/* The driver's own stream-ordered pools and graphs, beside gpupool's and under its limit. */
#include <stdlib.h>

#include "scenario.h"

CUmemoryPool default_pool(void)
{
    CUmemoryPool pool;
    OK(CU(cuDeviceGetDefaultMemPool)(&pool, 0));
    return pool;
}

static size_t kept_by(CUmemoryPool pool)
{
    cuuint64_t bytes = 0;
    OK(CU(cuMemPoolGetAttribute)(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes));
    return bytes;
}

static void use_once(CUmemoryPool pool, size_t size, cudaStream_t stream)
{
    CUdeviceptr block;
    OK(CU(cuMemAllocFromPoolAsync)(&block, size, pool, stream));
    OK(CU(cuMemFreeAsync)(block, stream));
}

SCENARIO(a_free_waits_and_leaves_the_stream_ordered_pool_its_memory,
         BARE_AND_POOLED | WAITING_FREES)
{
    struct kernels kernels = load_kernels();
    cudaStream_t stream = new_stream();
    void *block = allocate(4 * MIB);
    void *pinned = allocate_pinned(MIB, 0);
    use_once(default_pool(), 256 * MIB, stream);
    fill_slowly(kernels, stream, block, 1);
    free_block(block);
    OK(cudaStreamQuery(stream));
    OK(cudaFreeHost(pinned));
    EXPECT(kept_by(default_pool()), 256 * MIB);
    OK(cudaDeviceSynchronize());
    EXPECT(kept_by(default_pool()), 0);
}

SCENARIO(a_staged_copy_leaves_the_stream_ordered_pool_its_memory, BARE_AND_POOLED)
{
    static char pageable[16 * MIB];
    setenv("GPUPOOL_COPY_THREADS", "2", 1);
    cudaStream_t stream = new_stream();
    void *block = allocate(sizeof pageable);
    use_once(default_pool(), 256 * MIB, stream);
    OK(cudaMemcpyAsync(pageable, block, sizeof pageable, cudaMemcpyDeviceToHost, stream));
    EXPECT(kept_by(default_pool()), 256 * MIB);
}

static CUmemoryPool new_pool(int location)
{
    CUmemoryPool pool;
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED};
    // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): the headers may be older
    properties.location.type = location;
    OK(CU(cuMemPoolCreate)(&pool, &properties));
    return pool;
}

static void start_under_the_limit(void)
{
    setenv("GPUPOOL_LIMIT", "512M", 1);
    free_block(allocate(100));
}

SCENARIO(a_host_pool_is_outside_the_limit, POOLED_ONLY)
{
    const int host_numa = 3;
    CUdeviceptr on_host;
    setenv("GPUPOOL_LIMIT", "100M", 1);
    allocate(64 * MIB);
    OK(CU(cuMemAllocFromPoolAsync)(&on_host, 128 * MIB, new_pool(host_numa), NULL));
    allocate(36 * MIB);
    OK(CU(cuMemFreeAsync)(on_host, NULL));
}

SCENARIO(what_a_stream_ordered_pool_keeps_counts_and_is_given_up, POOLED_ONLY)
{
    start_under_the_limit();
    CUmemoryPool pools[] = {default_pool(), new_pool(CU_MEM_LOCATION_TYPE_DEVICE)};
    cudaStream_t stream = new_stream();
    for (size_t i = 0; i < 2; i++) {
        OK(CU(cuMemPoolSetAttribute)(pools[i], CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                                     &(cuuint64_t){UINT64_MAX}));
        /* The second round is served from what the pool has. */
        use_once(pools[i], 384 * MIB, stream);
        use_once(pools[i], 384 * MIB, stream);
        EXPECT(kept_by(pools[0]) + kept_by(pools[1]), 384 * MIB);
        EXPECT(free_on_card(), 128 * MIB);
    }
    void *block = allocate(384 * MIB);
    EXPECT(kept_by(pools[0]) + kept_by(pools[1]), 0);
    OK(CU(cuMemPoolDestroy)(pools[1]));
    free_block(block);
    EXPECT(free_on_card(), 512 * MIB);
}

SCENARIO(pools_that_each_hold_a_little_cannot_pass_the_limit_together, POOLED_ONLY)
{
    CUdeviceptr block;
    size_t kept = 0;
    CUresult result = CUDA_SUCCESS;
    start_under_the_limit();
    allocate(448 * MIB);
    for (int i = 0; i < 8 && result == CUDA_SUCCESS; i++) {
        CUmemoryPool pool = new_pool(CU_MEM_LOCATION_TYPE_DEVICE);
        result = CU(cuMemAllocFromPoolAsync)(&block, MIB, pool, NULL);
        kept += kept_by(pool);
    }
    EXPECT(result, CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT(kept, 64 * MIB);
}

static size_t kept_by_graphs(void)
{
    cuuint64_t bytes = 0;
    OK(CU(cuDeviceGetGraphMemAttribute)(0, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &bytes));
    return bytes;
}

SCENARIO(what_a_graph_allocates_counts_against_the_limit, POOLED_ONLY)
{
    CUgraph graph;
    CUgraphExec executable;
    CUdeviceptr refused = 1;
    start_under_the_limit();
    cudaStream_t stream = new_stream();
    void *block = allocate(256 * MIB);
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    use_once(default_pool(), 384 * MIB, stream);
    EXPECT(CU(cuMemAllocAsync)(&refused, 513 * MIB, stream), CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT(refused, 0);
    OK(cudaStreamEndCapture(stream, &graph));
    OK(CU(cuGraphInstantiateWithFlags)(&executable, graph, 0));

    EXPECT(CU(cuGraphLaunch)(executable, stream), CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT(kept_by_graphs(), 0);
    free_block(block);
    OK(CU(cuGraphLaunch)(executable, stream));
    EXPECT(free_on_card(), 128 * MIB);
    allocate(384 * MIB);
    EXPECT(kept_by_graphs(), 0);
}

SCENARIO(measuring_the_pools_spares_a_capture, POOLED_ONLY)
{
    start_under_the_limit();
    cudaStream_t streams[] = {new_stream(), new_stream()};
    OK(cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeRelaxed));
    use_once(default_pool(), MIB, streams[0]);
    use_once(default_pool(), MIB, streams[1]);
    OK(end_capture(streams[0]));
}
