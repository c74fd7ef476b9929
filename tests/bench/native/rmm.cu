// Apart from the others, because RMM brings its own version of the CCCL headers.
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

#include "allocator.h"

namespace
{

struct rmm_allocator : allocator {
    static constexpr size_t alignment = 256;
    rmm::mr::pool_memory_resource pool{rmm::mr::cuda_memory_resource{}, 0};

    void *allocate(size_t size, cudaStream_t stream) override
    {
        try {
            return pool.allocate(stream, size, alignment);
        } catch (const std::exception &error) {
            fail(error.what());
        }
    }

    void release(void *block, size_t size, cudaStream_t stream) override
    {
        pool.deallocate(stream, block, size, alignment);
    }
};

} // namespace

allocator *make_rmm_allocator()
{
    return new rmm_allocator;
}
