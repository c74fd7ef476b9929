/* Someone else's dlsym, which knows one more name than glibc's. Built without sanitizers. */
#include <dlfcn.h>
#include <unistd.h>

#include "driver/libc_dlsym.h"

void *dlsym(void *handle, const char *name)
{
    if (name[0] == '?')
        return (void *)getppid;
    void *volatile found = libc_dlsym()(handle, name);
    return found;
}
