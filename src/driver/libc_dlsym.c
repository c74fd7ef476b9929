/* Built without sanitizers, which call dlsym while they start. */
#include "driver/libc_dlsym.h"

#include <dlfcn.h>

/* Every glibc keeps the version that dlsym had when the architecture was added. */
#if defined(__x86_64__)
#define DLSYM_VERSION "GLIBC_2.2.5"
#elif defined(__aarch64__)
#define DLSYM_VERSION "GLIBC_2.17"
#else
#error "gpupool supports x86-64 and aarch64"
#endif

dlsym_function *libc_dlsym(void)
{
    static dlsym_function *_Atomic found;
    if (!found)
        found = (dlsym_function *)dlvsym(RTLD_NEXT, "dlsym", DLSYM_VERSION);
    /* As another library's dependency, we come after glibc. */
    if (!found)
        found = (dlsym_function *)dlvsym(RTLD_DEFAULT, "dlsym", DLSYM_VERSION);
    return found;
}

dlsym_function *libc_dlsym_or_interposer(void)
{
    static dlsym_function *_Atomic found;
    if (!found)
        found = (dlsym_function *)libc_dlsym()(RTLD_NEXT, "dlsym");
    return found;
}

dlopen_function *libc_dlopen_or_interposer(void)
{
    static dlopen_function *_Atomic found;
    if (!found)
        found = (dlopen_function *)libc_dlsym()(RTLD_NEXT, "dlopen");
    if (!found)
        found = (dlopen_function *)dlvsym(RTLD_DEFAULT, "dlopen", DLSYM_VERSION);
    return found;
}
