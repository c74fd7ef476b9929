/* The time of one 4 MiB cudaMalloc and cudaFree, in the form that run.py reads. */
#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/size.h"

static bool make_pairs(int count)
{
    for (int i = 0; i < count; i++) {
        void *block;
        if (cudaMalloc(&block, 4 * MIB) != cudaSuccess || cudaFree(block) != cudaSuccess)
            return false;
    }
    return true;
}

int main(void)
{
    enum {
        BATCH = 1000
    };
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
