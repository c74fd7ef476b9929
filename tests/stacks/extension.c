/* What a framework's native half does, for Python to call through ctypes. */
#include <cuda_runtime_api.h>
#include <stdatomic.h>
#include <unistd.h>

int extension_allocate(size_t size);
int extension_cycle(void);
int extension_allocate_once_held(size_t size);
void extension_hold_until_allocated(void);
int extension_is_waiting(void);

static atomic_bool waiting, held, allocated;

static void await(const atomic_bool *flag)
{
    while (!*flag)
        usleep(100);
}

int extension_allocate(size_t size)
{
    void *block;
    return cudaMalloc(&block, size) != cudaSuccess;
}

int extension_cycle(void)
{
    for (void *block; cudaMalloc(&block, 1) == cudaSuccess && cudaFree(block) == cudaSuccess;)
        waiting = 1;
    return 1;
}

int extension_allocate_once_held(size_t size)
{
    waiting = 1;
    await(&held);
    int failed = extension_allocate(size);
    allocated = 1;
    return failed;
}

/* For a caller that keeps the GIL. */
void extension_hold_until_allocated(void)
{
    held = 1;
    await(&allocated);
}

int extension_is_waiting(void)
{
    return waiting;
}
