/* A stand-in for any other library. gpupool tells libraries by their paths, so tests copy it. */
#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

typedef int any_call(uintptr_t, uintptr_t, uintptr_t, uintptr_t);

void *library_allocate(size_t size);
bool library_free(void *block);
bool library_call(any_call *call, const uintptr_t arguments[4]);

void *library_allocate(size_t size)
{
    void *block = NULL;
    cudaMalloc(&block, size);
    return block;
}

bool library_free(void *block)
{
    return cudaFree(block) == cudaSuccess;
}

bool library_call(any_call *call, const uintptr_t arguments[4])
{
    return call(arguments[0], arguments[1], arguments[2], arguments[3]) == 0;
}
