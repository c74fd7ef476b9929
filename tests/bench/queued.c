/*
 * Times small asynchronous calls by the driver's own functions and by the preloaded ones, in turns.
 * Prints "SYMBOL DRIVER_US OURS_US" for each turn: the median time that the caller spends in one.
 */
#include <dlfcn.h>
#include <stdio.h>

#include "../preload/scenarios/scenario.h"
#include "driver/libc_dlsym.h"
#include "median.h"

enum {
    TURNS = 5,
    BURSTS = 101,
    CALLS = 50,
    SIZE = 256,
    OTHER_BLOCKS = 300
};

typedef CUresult call_function(const void *to, const void *from, size_t size, CUstream stream);

struct work {
    const char *symbol;
    const void *to;
    const void *from; /* for a memset, its byte */
};

static uint64_t time_a_burst(call_function *call, struct work work, CUstream stream)
{
    CUresult result = CUDA_SUCCESS;
    uint64_t began = clock_now();
    for (int i = 0; i < CALLS; i++)
        result |= call(work.to, work.from, SIZE, stream);
    uint64_t time = clock_now() - began;
    OK(result);
    OK(cudaStreamSynchronize(stream));
    return time;
}

static void take_turn(struct work work, CUstream stream)
{
    call_function *calls[] = {libc_dlsym()(dlopen("libcuda.so.1", RTLD_NOW), work.symbol),
                              driver_symbol(work.symbol)};
    uint64_t times[2][BURSTS];
    EXPECT(calls[0] == calls[1], false);
    for (size_t i = 0; i < (size_t)2 * BURSTS; i++) {
        size_t who = (i + i / 2) % 2;
        times[who][i / 2] = time_a_burst(calls[who], work, stream);
    }
    printf("%s", work.symbol);
    for (size_t who = 0; who < 2; who++)
        printf(" %f", median_microseconds(times[who], BURSTS) / CALLS);
    puts("");
}

int main(void)
{
    for (int i = 0; i < OTHER_BLOCKS; i++)
        allocate(4 * MIB);
    /* Inside their blocks, as a framework's tensors are. */
    char *first = (char *)allocate(4 * MIB) + KIB;
    char *second = (char *)allocate(4 * MIB) + KIB;
    void *pinned = allocate_pinned(SIZE, 0);
    const struct work works[] = {{"cuMemcpyHtoDAsync_v2", first, pinned},
                                 {"cuMemcpyDtoHAsync_v2", pinned, first},
                                 {"cuMemcpyDtoDAsync_v2", first, second},
                                 {"cuMemsetD8Async", first, NULL}};
    CUstream stream = new_stream();
    for (size_t i = 0; i < sizeof works / sizeof *works * TURNS; i++)
        take_turn(works[i / TURNS], stream);
    return 0;
}
