/*
 * Finds the driver with dlsym and makes three pairs, and then does what its argument says:
 *   unseen   nothing more, but it has gone round the hooks, by glibc's own dlsym
 *   small    nothing more, but it has run on the smallest stack that a thread can have
 *   _exit, _Exit, quick_exit, exec   ends that way, with status 3
 *   clone    has the child of a raw clone exit, and prints how many shared files it has left
 *   removed  removes its shared file, and waits for a new one
 */
#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "driver/abi.h"
#include "driver/libc_dlsym.h"

static void *driver;
static dlsym_function *find = dlsym;

#define CU(symbol) ((__typeof__(symbol) *)find(driver, #symbol))

static void *make_pairs(void *unused)
{
    CUcontext context;
    CUdeviceptr block;
    int failed =
        CU(cuInit)(0) || CU(cuDevicePrimaryCtxRetain)(&context, 0) || CU(cuCtxSetCurrent)(context);
    for (int i = 0; i < 3 && !failed; i++)
        failed = CU(cuMemAlloc_v2)(&block, 4 << 20) || CU(cuMemFree_v2)(block);
    if (failed)
        abort();
    return NULL;
}

static size_t count_shared_files(bool remove)
{
    char pattern[64];
    glob_t found = {0};
    snprintf(pattern, sizeof pattern, "/dev/shm/gpupool-%u/*-%d-*", geteuid(), getpid());
    size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    for (size_t i = 0; remove && i < count; i++)
        unlink(found.gl_pathv[i]);
    globfree(&found);
    return count;
}

int main(int argc, char **argv)
{
    const char *way = argc > 1 ? argv[1] : "";
    pthread_t thread;
    pthread_attr_t attributes;
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (strcmp(way, "unseen") == 0)
        find = libc_dlsym();
    pthread_attr_init(&attributes);
    if (strcmp(way, "small") == 0)
        pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN);
    if (pthread_create(&thread, &attributes, make_pairs, NULL) || pthread_join(thread, NULL))
        return 1;

    if (strcmp(way, "_exit") == 0)
        _exit(3);
    if (strcmp(way, "_Exit") == 0)
        _Exit(3);
    if (strcmp(way, "quick_exit") == 0)
        quick_exit(3);
    if (strcmp(way, "exec") == 0)
        execlp("sh", "sh", "-c", "exit 3", NULL);
    if (strcmp(way, "clone") == 0) {
        if (syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) == 0)
            exit(0);
        wait(NULL);
        printf("%zu\n", count_shared_files(false));
    }
    if (strcmp(way, "removed") == 0)
        for (printf("%zu\n", count_shared_files(true)); count_shared_files(false) == 0;)
            usleep(1000);
    return 0;
}
