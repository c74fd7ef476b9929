/*
 * Looks names up, and prints the symbol and the file that each answer is in. Usage:
 *   lookups default|self|driver NAME...    dlsym; error=1 where dlerror names the symbol
 *   lookups procedures VERSION NAME...     both resolvers, with each flag, before cuInit
 *   lookups getppid
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver/abi.h"

static void print_answer(const void *function)
{
    Dl_info info;
    if (function && dladdr(function, &info))
        printf(" %s %s\n", info.dli_sname, basename(info.dli_fname));
    else
        printf(" - -\n");
}

static void look_up_symbols(void *handle, char **names)
{
    for (; *names; names++) {
        void *function = dlsym(handle, *names);
        const char *error = dlerror();
        printf("%s error=%d", *names, error ? 1 + !strstr(error, *names) : 0);
        print_answer(function);
    }
}

static void look_up_procedures(void *driver, int version, char **names)
{
    __typeof__(cuGetProcAddress) *old_form = dlsym(driver, "cuGetProcAddress");
    __typeof__(cuGetProcAddress_v2) *new_form = dlsym(driver, "cuGetProcAddress_v2");
    for (; *names; names++) {
        for (cuuint64_t flags = 0; flags < 3; flags++) {
            void *function = NULL;
            CUdriverProcAddressQueryResult status = CU_GET_PROC_ADDRESS_SUCCESS;
            printf("%s:%d:old result=%d", *names, (int)flags,
                   old_form(*names, &function, version, flags));
            print_answer(function);
            CUresult result = new_form(*names, &function, version, flags, &status);
            printf("%s:%d:new result=%d,%d", *names, (int)flags, result, status);
            print_answer(function);
        }
    }
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return getppid() > 0 ? 0 : 1;
    if (strcmp(argv[1], "default") == 0)
        look_up_symbols(RTLD_DEFAULT, argv + 2);
    else if (strcmp(argv[1], "self") == 0)
        look_up_symbols(dlopen(NULL, RTLD_NOW), argv + 2);
    else if (strcmp(argv[1], "driver") == 0)
        look_up_symbols(dlopen("libcuda.so.1", RTLD_NOW), argv + 2);
    else
        look_up_procedures(dlopen("libcuda.so.1", RTLD_NOW), (int)strtol(argv[2], NULL, 10),
                           argv + 3);
    return 0;
}
