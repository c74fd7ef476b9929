/*
 * Stands in for a cluster's limiter, such as HAMi-core. It hooks dlsym, goes straight to glibc's,
 * and finds the driver only when it is first asked for a CUDA name. Built without sanitizers.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "driver/abi.h"
#include "driver/libc_dlsym.h"

static __typeof__(cuInit) *real_init;
static __typeof__(cuMemAlloc_v2) *real_allocate;

CUresult cuInit(unsigned flags)
{
    return real_init(flags);
}

/* It is given out by dlsym alone. */
static CUresult allocate(CUdeviceptr *address, size_t size)
{
    puts("limiter cuMemAlloc");
    return real_allocate(address, size);
}

void *dlsym(void *handle, const char *name)
{
    if (strncmp(name, "cu", 2) == 0 && !real_init) {
        void *driver = dlopen("libcuda.so.1", RTLD_NOW);
        real_init = libc_dlsym()(driver, "cuInit");
        real_allocate = libc_dlsym()(driver, "cuMemAlloc_v2");
    }
    if (strcmp(name, "cuInit") == 0)
        return cuInit;
    return strcmp(name, "cuMemAlloc_v2") == 0 ? (void *)allocate : libc_dlsym()(handle, name);
}
