/* The loader's functions that ours hide. Safe before any constructor or sanitizer has started. */
#pragma once

typedef void *dlsym_function(void *handle, const char *name);

/* glibc's. It knows its caller by the return address, so a tail call answers for the wrong one. */
dlsym_function *libc_dlsym(void);

/* The one that the program would have had without us: a later interposer's, or glibc's. */
dlsym_function *libc_dlsym_or_interposer(void);

typedef void *dlopen_function(const char *name, int flags);

/* The same for dlopen, when that address calls it. */
dlopen_function *libc_dlopen_for(const void *caller);

static inline void *libc_dlopen(const char *name, int flags)
{
    return libc_dlopen_for((const void *)libc_dlopen_for)(name, flags);
}
