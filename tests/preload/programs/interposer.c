/* Someone else's preloaded library. It prints its NAME and passes each call on. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "driver/abi.h"

pid_t getppid(void)
{
    printf("%s getppid\n", NAME);
    return ((pid_t(*)(void))dlsym(RTLD_NEXT, "getppid"))();
}

/* Interposers find the real function in any of three ways. */
CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size)
{
    const char *way = getenv("INTERPOSER_FINDS_BY");
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    void *real = NULL;
    if (!way)
        real = dlsym(RTLD_NEXT, "cuMemAlloc_v2");
    else if (way[0] == 'h')
        real = dlsym(driver, "cuMemAlloc_v2");
    else
        ((__typeof__(cuGetProcAddress) *)dlsym(driver, "cuGetProcAddress"))("cuMemAlloc", &real,
                                                                            12000, 0);
    printf("%s cuMemAlloc\n", NAME);
    return ((__typeof__(cuMemAlloc_v2) *)real)(address, size);
}
