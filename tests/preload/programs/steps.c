/*
 * Makes the calls that its arguments name, and prints each result:
 *   +BYTES  cudaMalloc        -N  cudaFree of the Nth allocation, from 0
 *   @N      cudaSetDevice     xN  cudaIpcGetMemHandle of the Nth allocation
 *   aBYTES  cudaMallocAsync   !   exit with 1
 *   pBYTES  cudaMallocHost    .   wait for the end of standard input
 *   fork    a child that exits at once
 */
#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void *blocks[1 << 16];
static size_t count;
static bool in_child;

/*
 * GCC 12's AddressSanitizer does not hold its allocator's lock across a fork, so a child's leak
 * check can wait for ever on a thread that only the parent has.
 */
int __lsan_is_turned_off(void); // NOLINT(bugprone-reserved-identifier): the sanitizer names it

int __lsan_is_turned_off(void)
{
    return in_child;
}

static int fork_and_exit(void)
{
    int status = 0;
    fflush(stdout);
    in_child = fork() == 0;
    if (in_child)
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
    case 'a':
        return cudaMallocAsync(&blocks[count++], number, NULL);
    case 'p':
        return cudaMallocHost(&blocks[count++], number);
    case '.':
        return getchar() != EOF;
    case '!':
        exit(1);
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
