// Copies 2^20 integers to a new block and sorts them with Thrust, whose temporaries come and go
// too.
#include <thrust/execution_policy.h>
#include <thrust/sort.h>
#include <thrust/tabulate.h>

#include <atomic>

#include "work.h"

namespace
{

constexpr size_t length = 1 << 20;
constexpr size_t bytes = length * sizeof(unsigned);

struct scramble {
    __device__ unsigned operator()(unsigned index) const
    {
        return index * 2654435761U;
    }
};

struct temporaries {
    using value_type = char;
    allocator &memory;
    cudaStream_t stream;

    char *allocate(std::ptrdiff_t size)
    {
        return static_cast<char *>(memory.allocate(size, stream));
    }

    void deallocate(char *block, size_t size)
    {
        memory.release(block, size, stream);
    }
};

unsigned sort_copy(allocator &memory, const unsigned *input, cudaStream_t stream, size_t round)
{
    unsigned sample;
    temporaries scratch{memory, stream};
    auto *keys = static_cast<unsigned *>(memory.allocate(bytes, stream));
    check(cudaMemcpyAsync(keys, input, bytes, cudaMemcpyDeviceToDevice, stream));
    thrust::sort(thrust::cuda::par(scratch).on(stream), keys, keys + length);
    check(cudaMemcpyAsync(&sample, keys + round, sizeof sample, cudaMemcpyDeviceToHost, stream));
    check(cudaStreamSynchronize(stream));
    memory.release(keys, bytes, stream);
    return sample;
}

} // namespace

work sorts(allocator &memory, size_t threads)
{
    return [&memory, threads, input = static_cast<unsigned *>(nullptr)]() mutable {
        if (!input) {
            input = static_cast<unsigned *>(memory.allocate(bytes, nullptr));
            thrust::tabulate(thrust::device, input, input + length, scramble());
        }
        constexpr size_t sorts_per_turn = 600;
        std::atomic<unsigned> checksum{0};
        double elapsed = 0;
        for (size_t sorts : {sorts_per_turn / 10, sorts_per_turn})
            elapsed = on_threads(threads, [&](size_t thread, cudaStream_t stream) {
                for (size_t round = thread; round < sorts; round += threads)
                    checksum += sort_copy(memory, input, stream, round);
            });
        return measurement{elapsed / sorts_per_turn, checksum};
    };
}
