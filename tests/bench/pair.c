/* Usage: pair [pinned]. The time to allocate and free 4 MiB, in the form that run.py reads. */
#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/size.h"

static cudaError_t (*take)(void **, size_t) = cudaMalloc;
static cudaError_t (*give_back)(void *) = cudaFree;

static bool make_pairs(int count)
{
    for (int i = 0; i < count; i++) {
        void *block;
        if (take(&block, 4 * MIB) != cudaSuccess || give_back(block) != cudaSuccess)
            return false;
    }
    return true;
}

int main(int argc, char **argv)
{
    enum {
        BATCH = 200
    };
    if (argc > 1) {
        take = cudaMallocHost;
        give_back = cudaFreeHost;
    }
    if (!make_pairs(BATCH))
        return 1;
    uint64_t start = clock_now();
    double pairs = 0;
    for (; clock_now() - start < SECOND / 2; pairs += BATCH)
        if (!make_pairs(BATCH))
            return 1;
    printf("microseconds %f\n", (double)(clock_now() - start) / MICROSECOND / pairs);
    return 0;
}
