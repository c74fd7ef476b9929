#include <stdlib.h>

#include "mapped.h"

void map_segments(void)
{
    setenv("GPUPOOL_SEGMENTS", "mapped", 1);
    keep_the_cache();
}

static unsigned char byte_of(size_t survivor, size_t page)
{
    return (unsigned char)(1 + 3 * survivor + page);
}

struct survivors leave_survivors(size_t spacing)
{
    struct survivors survivors;
    void *between[SURVIVORS];
    free_block(allocate(SURVIVORS * spacing));
    for (size_t i = 0; i < SURVIVORS; i++) {
        between[i] = allocate(spacing - SURVIVOR);
        survivors.of[i] = allocate(SURVIVOR);
        for (size_t page = 0; page < 2; page++)
            OK(cudaMemset(survivors.of[i] + page * 2 * MIB, byte_of(i, page), 4096));
    }
    for (size_t i = 0; i < SURVIVORS; i++)
        free_block(between[i]);
    return survivors;
}

void expect_whole(struct survivors survivors)
{
    for (size_t i = 0; i < SURVIVORS; i++)
        for (size_t page = 0; page < 2; page++)
            expect_filled(survivors.of[i] + page * 2 * MIB, 0x01010101U * byte_of(i, page));
}
