// Sorts 2^20 integers in a fresh device_vector, again and again. Built with nvcc's defaults.
#include <thrust/device_vector.h>
#include <thrust/sort.h>
#include <thrust/tabulate.h>

#include <chrono>
#include <cstdio>

struct scramble {
    __device__ unsigned operator()(unsigned index) const
    {
        return index * 2654435761U;
    }
};

static unsigned sort_copy(const thrust::device_vector<unsigned> &input, int round)
{
    thrust::device_vector<unsigned> keys = input;
    thrust::sort(keys.begin(), keys.end());
    return keys[round];
}

int main()
{
    const int warm_up = 100;
    const int rounds = 2000;
    thrust::device_vector<unsigned> input(1 << 20);
    thrust::tabulate(input.begin(), input.end(), scramble());
    for (int round = 0; round < warm_up; round++)
        sort_copy(input, round);

    unsigned checksum = 0;
    auto start = std::chrono::steady_clock::now();
    for (int round = 0; round < rounds; round++)
        checksum = checksum * 31 + sort_copy(input, round);
    std::chrono::duration<double, std::micro> elapsed = std::chrono::steady_clock::now() - start;
    std::printf("result %u\nmicroseconds %f\n", checksum, elapsed.count() / rounds);
}
