/* Runs for every dlsym in the process, so it is built without sanitizers and calls no libc. */
#include <dlfcn.h>

#include "preload/lookup.h"

static bool looks_like_driver_symbol(const char *name)
{
    return name && name[0] == 'c' && name[1] == 'u' && name[2] >= 'A' && name[2] <= 'Z';
}

static bool looks_like_cupti_symbol(const char *name)
{
    const char *prefix = "cupti";
    for (; name && *prefix && *name == *prefix; name++)
        prefix++;
    return !*prefix;
}

/* RTLD_NEXT is how interposers find what lies below them; a hook there would make a loop. */
dlsym_function *dlsym_route(void *handle, const char *name)
{
    if (handle != RTLD_NEXT && looks_like_driver_symbol(name) && lookup_is_ours(handle, name))
        return lookup_symbol;
    if (handle != RTLD_NEXT && looks_like_cupti_symbol(name) &&
        lookup_is_ours_in_cupti(handle, name))
        return lookup_in_cupti;
    return libc_dlsym_or_interposer();
}
