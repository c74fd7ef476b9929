/* Like Nsight Compute: it gives itself out as the driver, and finds itself by dlopen's address. */
#include <dlfcn.h>
#include <string.h>

#include "driver/abi.h"
#include "driver/libc_dlsym.h"

/* Keeps the driver as a dependency, through which our handle has all its functions. */
__attribute__((used)) static __typeof__(cuInit) *const of_the_driver = cuInit;

void *dlopen(const char *name, int flags)
{
    Dl_info own;
    if (name && strstr(name, "libcuda.so") && dladdr((void *)dlopen, &own))
        name = own.dli_fname;
    return ((dlopen_function *)libc_dlsym()(RTLD_NEXT, "dlopen"))(name, flags);
}
