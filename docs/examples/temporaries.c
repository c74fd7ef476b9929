/*
 * An ordinary CUDA program that knows nothing of gpupool: each step allocates two temporary
 * buffers, uses them and frees them. With --time it also says how long a step takes.
 */
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    STEPS = 2000,
    USED_BYTES = 4096
};

static void check(cudaError_t error)
{
    if (error != cudaSuccess) {
        fprintf(stderr, "CUDA error: %s\n", cudaGetErrorString(error));
        exit(1);
    }
}

static double microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static unsigned step(int number)
{
    void *input;
    void *scratch;
    unsigned result;
    check(cudaMalloc(&input, (size_t)(4 + number % 4 * 2) << 20));
    check(cudaMalloc(&scratch, (size_t)16 << 20));
    check(cudaMemset(input, number % 251, USED_BYTES));
    check(cudaMemset(scratch, 0, USED_BYTES));
    check(cudaMemcpy(&result, input, sizeof result, cudaMemcpyDeviceToHost));
    check(cudaFree(scratch));
    check(cudaFree(input));
    return result;
}

int main(int argc, char **argv)
{
    unsigned checksum = 0;
    check(cudaFree(NULL));
    double start = microseconds();
    for (int number = 0; number < STEPS; number++)
        checksum = checksum * 31 + step(number);
    double elapsed = microseconds() - start;

    printf("%d steps, checksum %08x", STEPS, checksum);
    if (argc > 1 && strcmp(argv[1], "--time") == 0)
        printf(", %.1f us a step", elapsed / STEPS);
    printf("\n");
    return 0;
}
