/*
 * Usage: replay BALLAST < STEPS
 * Takes BALLAST bytes for good, then follows the steps: "+BYTES" allocates, and "-N" frees the Nth
 * allocation, from 0. Prints the card's size, the least that was ever free, and how many were
 * refused.
 */
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/size.h"

static void *blocks[1 << 17];

int main(int argc, char **argv)
{
    void *ballast;
    size_t count = 0;
    size_t refused = 0;
    size_t least_free = SIZE_MAX;
    size_t total = 0;
    if (argc != 2 || cudaMalloc(&ballast, strtoull(argv[1], NULL, 10)) != cudaSuccess)
        return 1;
    for (char step[32];
         fgets(step, sizeof step, stdin) && count < sizeof blocks / sizeof *blocks;) {
        size_t number = strtoull(step + 1, NULL, 10);
        size_t free_bytes = 0;
        if (step[0] == '-') {
            if (cudaFree(blocks[number]) != cudaSuccess)
                return 1;
            continue;
        }
        refused += cudaMalloc(&blocks[count++], number) != cudaSuccess;
        if (cudaMemGetInfo(&free_bytes, &total) != cudaSuccess)
            return 1;
        least_free = size_min(least_free, free_bytes);
    }
    printf("%zu %zu %zu\n", total, least_free, refused);
    return !feof(stdin);
}
