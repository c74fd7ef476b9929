/* Usage: pairs device|pinned BYTES COUNT. Allocates and frees, for callgrind to count. */
#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;
    bool pinned = strcmp(argv[1], "pinned") == 0;
    size_t size = strtoul(argv[2], NULL, 10);
    for (unsigned long left = strtoul(argv[3], NULL, 10); left > 0; left--) {
        void *block = NULL;
        if (pinned ? cudaHostAlloc(&block, size, 0) || cudaFreeHost(block)
                   : cudaMalloc(&block, size) || cudaFree(block))
            return 1;
    }
    return 0;
}
