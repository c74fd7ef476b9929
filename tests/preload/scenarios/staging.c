#include "staging.h"

#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

void stage_copies(void)
{
    setenv("GPUPOOL_COPY_THREADS", "8", 1);
    setenv("SIM_COPY_MICROSECONDS", "3000", 0);
}

int staging_threads(void)
{
    cpu_set_t allowed;
    OK(sched_getaffinity(0, sizeof allowed, &allowed));
    return (int)size_min(8, (size_t)CPU_COUNT(&allowed));
}

bool stages(size_t size)
{
    return has_gpupool() && staging_threads() > 1 && size >= MIB;
}

uint64_t staged_since_last_asked(void)
{
    static uint64_t before;
    gpupool_statistics now = statistics();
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
    char *piece = malloc(MIB / 2);
    for (size_t at = 0; at < size; at += MIB / 2) {
        size_t length = size_min(MIB / 2, size - at);
        OK(cudaMemcpy(piece, (const char *)block + at, length, cudaMemcpyDeviceToHost));
        OK(memcmp(piece, bytes + at, length));
    }
    free(piece);
}

#define GUARD (64 * KIB)

static _Thread_local volatile sig_atomic_t faults_on_this_thread;

static void unlock_pages(int signal, siginfo_t *fault, void *context)
{
    faults_on_this_thread++;
    mprotect((void *)size_round_down((uintptr_t)fault->si_addr, GUARD), GUARD,
             PROT_READ | PROT_WRITE);
}

static int guard_some_pages(char *bytes, int protection)
{
    int count = 0;
    for (size_t at = MIB; at < LARGE; at += MIB, count++)
        OK(mprotect((void *)size_round_down((uintptr_t)bytes + at - GUARD, GUARD), GUARD,
                    protection));
    return count;
}

void copy_through_guarded_pages(void)
{
    char *block = allocate(LARGE);
    char *sent = new_noise(LARGE, 1);
    char *back = new_pageable(LARGE);
    int guards = guard_some_pages(sent, PROT_NONE) + guard_some_pages(back, PROT_READ);
    OK(sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = unlock_pages, .sa_flags = SA_SIGINFO},
                 NULL));
    OK(cudaMemcpy(block, sent, LARGE, cudaMemcpyHostToDevice));
    OK(cudaMemcpy(back, block, LARGE, cudaMemcpyDeviceToHost));
    EXPECT(faults_on_this_thread, guards);
    OK(memcmp(back, sent, LARGE));
    free(sent);
    free(back);
}
