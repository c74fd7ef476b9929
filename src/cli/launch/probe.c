#include "cli/launch/probe.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/size.h"
#include "cli/common/host.h"
#include "driver/abi.h"

enum {
    OLDEST_VERSION = 12000,
    BLOCK_SIZE = 4096
};

static void *driver;
static const char *last_call;
static CUresult last_result;

/* True for success. */
#define CALL(symbol, ...)                                                          \
    ({                                                                             \
        __typeof__(symbol) *function = dlsym(driver, last_call = #symbol);         \
        last_result = function ? function(__VA_ARGS__) : CUDA_ERROR_NOT_SUPPORTED; \
        last_result == CUDA_SUCCESS;                                               \
    })

bool probe_tell(bool good, const char *format, ...)
{
    char line[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    OWNED char *shown = host_printable(line);
    printf("%-8s%s\n", good ? "ok" : "FAILED", shown);
    fflush(stdout);
    return good;
}

static bool tell_of_error(const char *subject)
{
    const char *call = last_call;
    CUresult result = last_result;
    const char *meaning = "see CUresult in cuda.h";
    const char *found = NULL;
    if (CALL(cuGetErrorString, result, &found))
        meaning = found;
    return probe_tell(false, "%s: %s gave error %d: %s", subject, call, result, meaning);
}

static bool use_a_block(unsigned char byte, bool *intact)
{
    unsigned char copy[BLOCK_SIZE] = {0};
    CUdeviceptr block = 0;
    if (!CALL(cuMemAlloc_v2, &block, sizeof copy) ||
        !CALL(cuMemsetD8_v2, block, byte, sizeof copy) ||
        !CALL(cuMemcpyDtoH_v2, copy, block, sizeof copy))
        return false;
    for (size_t i = 0; i < sizeof copy; i++)
        *intact &= copy[i] == byte;
    return CALL(cuMemFree_v2, block);
}

static bool probe_device(CUdevice device)
{
    char subject[128];
    char name[64] = "";
    size_t size = 0;
    CUcontext context;
    bool intact = true;
    CALL(cuDeviceGetName, name, (int)sizeof name - 1, device);
    CALL(cuDeviceTotalMem_v2, &size, device);
    snprintf(subject, sizeof subject, "device %d (%s, %s)", device, name, SIZE_TEXT(size));
    if (!CALL(cuDevicePrimaryCtxRetain, &context, device) || !CALL(cuCtxSetCurrent, context) ||
        !use_a_block(0x5a, &intact) || !use_a_block(0xa5, &intact))
        return tell_of_error(subject);
    return probe_tell(intact, "%s: two blocks were allocated and written, and %s", subject,
                      intact ? "read back" : "read back WRONG");
}

bool probe_driver(void)
{
    int version = 0;
    int count = 0;
    if (!(driver = dlopen("libcuda.so.1", RTLD_NOW)))
        return probe_tell(false, "driver: %s; is NVIDIA's driver installed here?", dlerror());
    if (!CALL(cuDriverGetVersion, &version) || !CALL(cuInit, 0) || !CALL(cuDeviceGetCount, &count))
        return tell_of_error("driver");
    bool good = probe_tell(version >= OLDEST_VERSION && count > 0,
                           "driver: CUDA %d.%d (12.0 is the oldest that works), with %d device%s",
                           version / 1000, version % 1000 / 10, count, count == 1 ? "" : "s");
    for (CUdevice device = 0; device < count; device++)
        good &= probe_device(device);
    return good;
}
