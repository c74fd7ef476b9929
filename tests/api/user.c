/* A user's program, in C99 and in C++, with no CUDA header. It prints what became of two blocks. */
#include <gpupool.h>
#include <stdio.h>

int use_the_api(void);

int use_the_api(void)
{
    gpupool_statistics statistics;
    for (int round = 0; round < 2; round++) {
        void *block = NULL;
        gpupool_status status = gpupool_alloc(&block, 4096, 0, GPUPOOL_WAIT);
        if (status != GPUPOOL_OK || (status = gpupool_free(block)) != GPUPOOL_OK) {
            printf("status %d: %s\n", (int)status, gpupool_message());
            return 0;
        }
    }
    gpupool_stats(0, &statistics, sizeof statistics);
    printf("%d hit\n", (int)statistics.hits);
    return 0;
}

#ifndef AS_LIBRARY
int main(void)
{
    return use_the_api();
}
#endif
