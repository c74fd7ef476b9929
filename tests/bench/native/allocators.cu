#include <cub/util_allocator.cuh>

#include <cstdint>
#include <string_view>

#include "allocator.h"

namespace
{

template <cudaError_t (*take)(void **, size_t), cudaError_t (*give_back)(void *)>
struct plain_allocator : allocator {
    void *allocate(size_t size, cudaStream_t) override
    {
        void *block;
        check(take(&block, size));
        return block;
    }

    void release(void *block, size_t, cudaStream_t) override
    {
        check(give_back(block));
    }
};

struct async_allocator : allocator {
    void *allocate(size_t size, cudaStream_t stream) override
    {
        void *block;
        check(cudaMallocAsync(&block, size, stream));
        return block;
    }

    void release(void *block, size_t, cudaStream_t stream) override
    {
        check(cudaFreeAsync(block, stream));
    }
};

struct retaining_async_allocator : async_allocator {
    retaining_async_allocator()
    {
        cudaMemPool_t pool;
        uint64_t keep_everything = UINT64_MAX;
        check(cudaDeviceGetDefaultMemPool(&pool, 0));
        check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_everything));
    }
};

struct cub_allocator : allocator {
    // Powers of two from 256 B, with no cap. By default it would cache nothing over 2 MiB.
    cub::CachingDeviceAllocator cache{2U, 8U};

    void *allocate(size_t size, cudaStream_t stream) override
    {
        void *block;
        check(cache.DeviceAllocate(&block, size, stream));
        return block;
    }

    void release(void *block, size_t, cudaStream_t) override
    {
        check(cache.DeviceFree(block));
    }
};

} // namespace

allocator *make_allocator(const char *name)
{
    const std::string_view wanted = name;
    if (wanted == "malloc")
        return new plain_allocator<cudaMalloc, cudaFree>;
    if (wanted == "pinned")
        return new plain_allocator<cudaMallocHost, cudaFreeHost>;
    if (wanted == "async")
        return new retaining_async_allocator;
    if (wanted == "async-as-it-comes")
        return new async_allocator;
    if (wanted == "cub")
        return new cub_allocator;
    if (wanted == "rmm" && make_rmm_allocator)
        return make_rmm_allocator();
    fail("no such allocator in this build");
}
