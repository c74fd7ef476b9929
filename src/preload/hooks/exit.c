/* The ways to end a process that run no exit handler. Forked workers mostly end by them. */
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "allocator/status/status_file.h"
#include "driver/libc_dlsym.h"
#include "profile/log/writer.h"

static void (*next_exit)(int status);

/* Beforehand, because a signal's handler may not call the loader. */
__attribute__((constructor)) static void find_next_exit(void)
{
    next_exit = libc_dlsym()(RTLD_NEXT, "_exit");
    dlerror();
}

void _exit(int status)
{
    status_file_remove();
    writer_end(status);
    if (next_exit)
        next_exit(status);
    for (;;)
        syscall(SYS_exit_group, status);
}

void _Exit(int status)
{
    _exit(status);
}
