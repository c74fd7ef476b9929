/* cuGetProcAddress. Its versions are written out apart from gpupool's, so that they can differ. */
#include <stdio.h>
#include <string.h>

#include "driver/libc_dlsym.h"
#include "state.h"

#include <dlfcn.h>

/* Where a name has several rows the newest comes first. Other names have one variant. */
static const struct variant {
    const char *name;
    int since;
    const char *suffix;
} variants[] = {
    {"cuCtxDestroy", 4000, "_v2"},
    {"cuCtxDestroy", 2000, ""},
    {"cuDevicePrimaryCtxRelease", 11000, "_v2"},
    {"cuDevicePrimaryCtxRelease", 7000, ""},
    {"cuDevicePrimaryCtxReset", 11000, "_v2"},
    {"cuDevicePrimaryCtxReset", 7000, ""},
    {"cuGetProcAddress", 12000, "_v2"},
    {"cuGetProcAddress", 11030, ""},
    {"cuGreenCtxDestroy", 12040, ""},
    {"cuIpcGetMemHandle", 4010, ""},
    {"cuCtxEnablePeerAccess", 4000, ""},
    {"cuCtxDisablePeerAccess", 4000, ""},
    {"cuMemAlloc", 3020, "_v2"},
    {"cuMemAllocPitch", 3020, "_v2"},
    {"cuMemAllocAsync", 11020, ""},
    {"cuMemAllocFromPoolAsync", 11020, ""},
    {"cuMemCreate", 10020, ""},
    {"cuArrayCreate", 3020, "_v2"},
    {"cuArray3DCreate", 3020, "_v2"},
    {"cuMipmappedArrayCreate", 5000, ""},
    {"cuMemFree", 99000, "_v3"},
    {"cuMemFree", 3020, "_v2"},
    {"cuMemFreeAsync", 11020, ""},
    {"cuMemGetInfo", 3020, "_v2"},
    {"cuMemcpyDtoH", 3020, "_v2"},
    {"cuMemsetD8", 3020, "_v2"},
    {"cuStreamBeginCapture", 10010, "_v2"},
    {"cuStreamBeginCapture", 10000, ""},
    {"cuStreamBeginCaptureToGraph", 12030, ""},
    {"cuStreamBeginRecaptureToGraph", 13030, ""},
    {"cuStreamDestroy", 4000, "_v2"},
    {"cuStreamDestroy", 2000, ""},
    {"cuStreamEndCapture", 10000, ""},
};

/* A free from a CUDA that gpupool has never heard of. */
CUresult cuMemFree_v3(int new_argument, CUdeviceptr address);
VARIANT(cuMemFree_v3, (int new_argument, CUdeviceptr address), cuMemFree_v2(address))

/* NULL where the version is too old for the name. */
static const char *suffix_for(const char *name, int version)
{
    const char *suffix = "";
    for (size_t i = 0; i < sizeof variants / sizeof *variants; i++) {
        if (strcmp(variants[i].name, name) != 0)
            continue;
        if (variants[i].since <= version)
            return variants[i].suffix;
        suffix = NULL;
    }
    return suffix;
}

/* Through glibc's own dlsym: a preloaded one must not change what the driver knows of itself. */
static void *own_export(const char *name, const char *suffix, const char *stream_suffix)
{
    char symbol[128];
    snprintf(symbol, sizeof symbol, "%s%s%s", name, suffix, stream_suffix);
    void *self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    void *function = libc_dlsym()(self, symbol);
    dlclose(self);
    dlerror();
    return function;
}

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status)
{
    REQUIRE(name && function && version <= sim_option("SIM_VERSION", 13000),
            CUDA_ERROR_INVALID_VALUE);
    const char *suffix = suffix_for(name, version);
    *function = NULL;
    if (suffix && (flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM))
        *function = own_export(name, suffix, "_ptsz");
    if (suffix && !*function)
        *function = own_export(name, suffix, "");

    if (status && *function)
        *status = CU_GET_PROC_ADDRESS_SUCCESS;
    else if (status)
        *status = suffix ? CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND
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
