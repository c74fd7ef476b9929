/* cuGetProcAddress. Its versions are gpupool's, which other tests hold against NVIDIA's. */
#include <string.h>

#include "driver/entry_points.h"
#include "driver/libc_dlsym.h"
#include "state.h"

#include <dlfcn.h>

/* Other names have one variant. */
static const struct variant {
    const char *symbol;
    const char *name;
    int since;
    enum {
        LEGACY,
        PER_THREAD
    } default_stream;
} variants[] = {{"cuMemFree_v3", "cuMemFree", 99000, LEGACY},
#define VARIANT_ROW(symbol, name, since, stream, ...) {#symbol, name, since, stream},
                DRIVER_HOOKED(VARIANT_ROW)};

/* A free from a CUDA that gpupool has never heard of. */
CUresult cuMemFree_v3(int new_argument, CUdeviceptr address);
VARIANT(cuMemFree_v3, (int new_argument, CUdeviceptr address), cuMemFree_v2(address))

/* NULL where the version is too old for the name. */
static const char *symbol_for(const char *name, int version, bool per_thread)
{
    const char *symbol = name;
    int best = -1;
    for (size_t i = 0; i < sizeof variants / sizeof *variants; i++) {
        const struct variant *variant = &variants[i];
        int rank = 2 * variant->since + (int)variant->default_stream;
        if (strcmp(variant->name, name) != 0 || rank < best)
            continue;
        if (variant->since <= version && (per_thread || variant->default_stream == LEGACY)) {
            symbol = variant->symbol;
            best = rank;
        } else if (best < 0) {
            symbol = NULL;
        }
    }
    return symbol;
}

/* Through glibc's own dlsym: a preloaded one must not change what the driver knows of itself. */
static void *own_export(const char *symbol)
{
    void *self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    void *function = libc_dlsym()(self, symbol);
    dlclose(self);
    dlerror();
    return function;
}

CUresult cuDriverGetVersion(int *version)
{
    *version = (int)sim_option("SIM_VERSION", 13000);
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status)
{
    REQUIRE(name && function && version <= sim_option("SIM_VERSION", 13000),
            CUDA_ERROR_INVALID_VALUE);
    const char *symbol =
        symbol_for(name, version, flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    *function = symbol ? own_export(symbol) : NULL;

    if (status && *function)
        *status = CU_GET_PROC_ADDRESS_SUCCESS;
    else if (status)
        *status = symbol ? CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND
                         : CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags)
{
    void *found;
    TRY(cuGetProcAddress_v2(name, &found, version, flags, NULL));
    REQUIRE(found, CUDA_ERROR_NOT_FOUND);
    *function = found;
    return CUDA_SUCCESS;
}
