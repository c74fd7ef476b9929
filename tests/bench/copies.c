/*
 * Usage: copies SIZE...
 * Times pageable copies by the driver's own functions and by the preloaded ones, in turns, on the
 * same memory. Prints "SIZE to|from DRIVER_US OURS_US" for each turn, and checks the bytes.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../preload/scenarios/staging.h"
#include "driver/libc_dlsym.h"
#include "median.h"

enum {
    TURNS = 10,
    MOST_COPIES = 101
};

static struct contender {
    __typeof__(cuMemcpyHtoD_v2) *to_device;
    __typeof__(cuMemcpyDtoH_v2) *to_host;
} driver, ours;

static CUdeviceptr block;

static void copy(struct contender who, bool to_device, char *host, size_t size)
{
    OK(to_device ? who.to_device(block, host, size) : who.to_host(host, block, size));
    OK(cudaStreamSynchronize(NULL));
}

/* With the caches as this contender leaves them, and after our threads have gone to sleep. */
static uint64_t time_a_copy(struct contender who, bool to_device, char *host, size_t size)
{
    copy(who, to_device, host, size);
    if (size >= MIB)
        clock_sleep(MILLISECOND);
    uint64_t began = clock_now();
    copy(who, to_device, host, size);
    return clock_now() - began;
}

static void take_turn(bool to_device, char *host, size_t size)
{
    uint64_t times[2][MOST_COPIES];
    size_t count = size_min(64 * MIB / size + 1, MOST_COPIES);
    for (size_t i = 0; i < 2 * count; i++) {
        size_t who = (i + i / 2) % 2;
        times[who][i / 2] = time_a_copy(who ? ours : driver, to_device, host, size);
    }
    printf("%zu %s", size, to_device ? "to" : "from");
    for (size_t who = 0; who < 2; who++)
        printf(" %f", median_microseconds(times[who], count));
    puts("");
}

static void check_bytes(struct contender up, struct contender down, size_t size)
{
    static uint64_t round;
    char *sent = new_noise(size + 1, ++round);
    char *back = malloc(size + 3);
    OK(up.to_device(block + 5, sent + 1, size));
    OK(down.to_host(back + 3, block + 5, size));
    OK(memcmp(back + 3, sent + 1, size));
    free(sent);
    free(back);
}

int main(int argc, char **argv)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    driver = (struct contender){libc_dlsym()(library, "cuMemcpyHtoD_v2"),
                                libc_dlsym()(library, "cuMemcpyDtoH_v2")};
    ours = (struct contender){CU(cuMemcpyHtoD_v2), CU(cuMemcpyDtoH_v2)};
    EXPECT(ours.to_device == driver.to_device, false);
    for (int i = 1; i < argc; i++) {
        size_t size = strtoull(argv[i], NULL, 10);
        char *host = new_noise(size, 0);
        block = (CUdeviceptr)allocate(size + KIB);
        for (int turn = 0; turn < 2 * TURNS; turn++)
            take_turn(turn < TURNS, host, size);
        check_bytes(ours, driver, size + 77);
        check_bytes(driver, ours, size + 77);
        free_block((void *)block);
        free(host);
    }
    return 0;
}
