#include "api.h"

void *take(size_t size, unsigned flags)
{
    void *block = NULL;
    OK(gpupool_alloc(&block, size, 0, flags));
    return block;
}

void expect_refusal(size_t size, int device, unsigned flags, gpupool_status status,
                    const char *words)
{
    void *block = (void *)1;
    EXPECT_FAILURE(gpupool_alloc(&block, size, device, flags), status, words);
    EXPECT(block, NULL);
}

gpupool_statistics statistics_of(int device)
{
    gpupool_statistics statistics;
    OK(gpupool_stats(device, &statistics, sizeof statistics));
    return statistics;
}

gpupool_transfer *new_transfer(unsigned flags)
{
    gpupool_transfer *transfer = NULL;
    OK(gpupool_transfer_create(&transfer, 0, flags));
    return transfer;
}
