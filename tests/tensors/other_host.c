/* Preloaded, it has the file that OTHER_MEMINFO names read in place of /proc/meminfo. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

void *fopen64(const char *path, const char *mode);

void *fopen64(const char *path, const char *mode)
{
    __typeof__(fopen64) *next = (__typeof__(fopen64) *)dlsym(RTLD_NEXT, "fopen64");
    return next(strcmp(path, "/proc/meminfo") == 0 ? getenv("OTHER_MEMINFO") : path, mode);
}
