/*
 * Usage: metadata. Prints the host bytes that the pool uses for each of 100,000 live blocks, after
 * the churn of native/calls.cu. It needs no GPU, whose driver would add records of its own.
 */
#include <malloc.h>
#include <stdio.h>

#include "../random.h"
#include "pool/growth.h"

enum {
    BLOCKS = 100000
};

static size_t host_bytes_in_use(void)
{
    struct mallinfo2 usage = mallinfo2();
    return usage.uordblks + usage.hblkhd;
}

static struct block *allocate(struct pool *pool, size_t request)
{
    static uint64_t last_page;
    struct block *block = pool_take(pool, request);
    if (block)
        return block;
    last_page += DRIVER_PAGE;
    struct segment *segment = pool_add_segment(pool, last_page, DRIVER_PAGE, SEGMENT_SMALL);
    return segment ? pool_take_from(pool, segment, request) : NULL;
}

int main(void)
{
    static struct block *blocks[BLOCKS];
    static struct pool pool;
    struct usage usage;
    uint64_t state = 1;
    size_t before = host_bytes_in_use();
    usage_init(&usage, (struct policy){0});
    if (!pool_init(&pool, &usage))
        return 1;
    for (size_t step = 0; step < 10 * (size_t)BLOCKS; step++) {
        struct block **block = &blocks[step < BLOCKS ? step : random_below(&state, BLOCKS)];
        if (*block) {
            pool_begin_free(&pool, *block);
            pool_finish_free(&pool, *block);
        }
        if (!(*block = allocate(&pool, random_size(&state, 12) * 256)))
            return 1;
    }
    printf("%f\n", (double)(host_bytes_in_use() - before + sizeof pool) / BLOCKS);
    return 0;
}
