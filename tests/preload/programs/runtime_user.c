/* A plug-in that makes three allocation pairs through the runtime. */
#include <cuda_runtime_api.h>

int use_the_runtime(void);

int use_the_runtime(void)
{
    for (int i = 0; i < 3; i++) {
        void *block;
        if (cudaMalloc(&block, 4 << 20) || cudaFree(block))
            return 1;
    }
    return 0;
}
