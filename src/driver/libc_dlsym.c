/* Built without sanitizers, which call dlsym while they start. */
#include "driver/libc_dlsym.h"

#include <dlfcn.h>
#include <stddef.h>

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

static dlopen_function *_Atomic glibc_dlopen;
static dlopen_function *_Atomic next_dlopen;

/* The same as dlopen gives for that file. */
static void *handle_of(const void *address)
{
    Dl_info unused;
    void *handle = NULL;
    dladdr1(address, &unused, &handle, RTLD_DL_LINKMAP);
    return handle;
}

/*
 * Nsight Compute's dlopen gives out its own library in place of the driver. It finds that library
 * by the address of dlopen, which is in ours if we come first.
 */
static void *open_through_interposer(const char *name, int flags)
{
    Dl_info theirs;
    void *handle = next_dlopen(name, flags);
    if (!handle || handle != handle_of((const void *)handle_of) ||
        glibc_dlopen(name, RTLD_LAZY | RTLD_NOLOAD) == handle)
        return handle;
    return dladdr((void *)next_dlopen, &theirs) ? glibc_dlopen(theirs.dli_fname, flags) : handle;
}

/* An interposer knows its own calls by the return address, so nothing may come between. */
dlopen_function *libc_dlopen_for(const void *caller)
{
    if (!next_dlopen) {
        glibc_dlopen = (dlopen_function *)dlvsym(RTLD_DEFAULT, "dlopen", DLSYM_VERSION);
        dlopen_function *next = (dlopen_function *)libc_dlsym()(RTLD_NEXT, "dlopen");
        next_dlopen = next ? next : glibc_dlopen;
    }
    return next_dlopen == glibc_dlopen || handle_of(caller) == handle_of((const void *)next_dlopen)
               ? next_dlopen
               : open_through_interposer;
}
