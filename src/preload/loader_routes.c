/* These run while sanitizers start, so they are built without them and mostly call no libc. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "allocator/failure/announce.h"
#include "base/compiler.h"
#include "preload/deep_binding.h"
#include "preload/lookup.h"

/* We cannot run after a dlopen. But the program has yet to look up what it wants of the library. */
static THREAD_LOCAL char *deeply_bound;

static void hook_deeply_bound(void)
{
    char *name = deeply_bound;
    if (!name)
        return;
    deeply_bound = NULL;
    deep_binding_hook(name);
    free(name);
}

dlopen_function *dlopen_route(const char *name, int flags, const void *caller)
{
    hook_deeply_bound();
    if (name && flags & RTLD_DEEPBIND)
        deeply_bound = strdup(name);
    return libc_dlopen_for(caller);
}

static bool looks_like_driver_symbol(const char *name)
{
    return name && name[0] == 'c' && name[1] == 'u' && name[2] >= 'A' && name[2] <= 'Z';
}

static bool starts_with(const char *name, const char *prefix)
{
    for (; name && *prefix && *name == *prefix; name++)
        prefix++;
    return !*prefix;
}

/* RTLD_NEXT is how interposers find what lies below them; a hook there would make a loop. */
dlsym_function *dlsym_route(void *handle, const char *name)
{
    hook_deeply_bound();
    if (handle != RTLD_NEXT && looks_like_driver_symbol(name) && lookup_is_ours(handle, name))
        return lookup_symbol;
    if (handle != RTLD_NEXT && starts_with(name, "cupti") && lookup_is_ours_in_cupti(handle, name))
        return lookup_in_cupti;
    /* That is how JAX opens its plug-in for the GPU. */
    if (starts_with(name, "GetPjrtApi"))
        announce_watch_for_jax();
    return libc_dlsym_or_interposer();
}
