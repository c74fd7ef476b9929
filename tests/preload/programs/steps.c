/*
 * Makes the calls that its arguments name, and prints each result:
 *   +BYTES  cudaMalloc        -N  cudaFree of the Nth allocation, from 0
 *   @N      cudaSetDevice     xN  cudaIpcGetMemHandle of the Nth allocation
 *   fork    a child that exits at once
 */
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void *blocks[256];
static size_t count;

static int fork_and_exit(void)
{
    int status = 0;
    fflush(stdout);
    if (fork() == 0)
        exit(0);
    wait(&status);
    return status;
}

static int step(const char *word)
{
    cudaIpcMemHandle_t handle;
    size_t number = strtoull(word + 1, NULL, 10);
    switch (word[0]) {
    case '+':
        return cudaMalloc(&blocks[count++], number);
    case '-':
        return cudaFree(blocks[number]);
    case '@':
        return cudaSetDevice((int)number);
    case 'x':
        return cudaIpcGetMemHandle(&handle, blocks[number]);
    default:
        return fork_and_exit();
    }
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        printf("result %d\n", step(argv[i]));
    return 0;
}
