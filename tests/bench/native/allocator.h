// The allocators that the benchmarks compare, behind one interface.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

// Each call succeeds, or ends the process with a message.
struct allocator {
    virtual ~allocator() = default;
    virtual void *allocate(size_t size, cudaStream_t stream) = 0;
    virtual void release(void *block, size_t size, cudaStream_t stream) = 0;
};

// "malloc", "pinned", "async", "cub" or "rmm".
allocator *make_allocator(const char *name);

// Absent from a build without RMM.
__attribute__((weak)) allocator *make_rmm_allocator();

[[noreturn]] void fail(const char *reason);

inline void check(cudaError_t error)
{
    if (error != cudaSuccess)
        fail(cudaGetErrorString(error));
}
