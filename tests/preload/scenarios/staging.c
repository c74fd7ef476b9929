#include "staging.h"

#include <dlfcn.h>
#include <gpupool.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

void stage_copies(void)
{
    setenv("GPUPOOL_COPY_THREADS", "8", 1);
    setenv("SIM_COPY_MICROSECONDS", "30000", 0);
}

static __typeof__(gpupool_stats) *find_stats(void)
{
    return dlsym(RTLD_DEFAULT, "gpupool_stats");
}

bool stages(size_t size)
{
    cpu_set_t allowed;
    OK(sched_getaffinity(0, sizeof allowed, &allowed));
    size_t threads = size_min(8, (size_t)CPU_COUNT(&allowed));
    return find_stats() && threads > 1 && size >= 64 * MIB / threads;
}

uint64_t staged_since_last_asked(void)
{
    static uint64_t before;
    gpupool_statistics now = {0};
    if (find_stats())
        OK(find_stats()(0, &now, sizeof now));
    uint64_t since = now.staged_copies - before;
    before = now.staged_copies;
    return since;
}

void expect_staged(unsigned copies)
{
    EXPECT(staged_since_last_asked(), stages(LARGE) ? copies : 0);
}

/* Huge pages where the kernel has them, because small ones take most of these scenarios' time. */
char *new_pageable(size_t size)
{
    char *bytes = malloc(size);
    uintptr_t start = size_round_up((uintptr_t)bytes, 2 * MIB);
    if (size > 2 * MIB)
        madvise((void *)start, size - 2 * MIB, MADV_HUGEPAGE);
    return bytes;
}

__attribute__((no_sanitize("address", "thread", "undefined"))) void
write_noise(void *bytes, size_t size, uint64_t seed)
{
    uint64_t *words = bytes;
    for (size_t i = 0; i <= size / sizeof *words; i++)
        words[i] = (i + (seed << 32) + 1) * 0x9E3779B97F4A7C15U;
}

char *new_noise(size_t size, uint64_t seed)
{
    char *bytes = new_pageable(size + sizeof(uint64_t));
    write_noise(bytes, size, seed);
    return bytes;
}

char *map_handles(size_t count)
{
    const CUmemLocation device = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
    const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                            .location = device};
    const CUmemAccessDesc access = {device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr range;
    OK(CU(cuMemAddressReserve)(&range, count * HANDLE, 0, 0, 0));
    for (size_t i = 0; i < count; i++) {
        CUmemGenericAllocationHandle handle;
        OK(CU(cuMemCreate)(&handle, HANDLE, &properties, 0));
        OK(CU(cuMemMap)(range + i * HANDLE, HANDLE, 0, handle, 0));
    }
    OK(CU(cuMemSetAccess)(range, count * HANDLE, &access, 1));
    return (char *)range;
}

/* In pieces that are too small to be staged. */
void expect_on_device(const void *block, const char *bytes, size_t size)
{
    char *piece = malloc(4 * MIB);
    for (size_t at = 0; at < size; at += 4 * MIB) {
        size_t length = size_min(4 * MIB, size - at);
        OK(cudaMemcpy(piece, (const char *)block + at, length, cudaMemcpyDeviceToHost));
        OK(memcmp(piece, bytes + at, length));
    }
    free(piece);
}
