#include "api/devices.h"

#include "allocator/calls/mem_info.h"
#include "allocator/calls/peer_access.h"
#include "allocator/calls/request.h"
#include "allocator/device/process.h"
#include "allocator/lookup/open.h"
#include "driver/driver.h"

/* Retained for good, so that what we allocate outlives the call. A reset changes the id. */
static struct primary {
    _Atomic CUcontext handle;
    _Atomic unsigned long long id;
} primaries[SETTINGS_MAX_DEVICES];

gpupool_status devices_load_driver(void)
{
    process_active();
    if (!DRIVER_HAS(cuInit))
        return status_fail(GPUPOOL_NO_DRIVER, "there is no CUDA driver: cannot load libcuda.so.1");
    if (!DRIVER_HAS(cuCtxGetId))
        return status_fail(GPUPOOL_NO_DRIVER, "the driver is older than CUDA 12.0");
    return GPUPOOL_OK;
}

gpupool_status gpupool_device_count(int *count)
{
    REQUIRE(count, "count is null");
    *count = 0;
    TRY(devices_load_driver());
    CUresult result = DRIVER(cuDeviceGetCount, count);
    if (result != CUDA_SUCCESS && (result = DRIVER(cuInit, 0)) == CUDA_SUCCESS) {
        open_profiling();
        result = DRIVER(cuDeviceGetCount, count);
    }
    if (result == CUDA_SUCCESS || result == CUDA_ERROR_NO_DEVICE)
        return GPUPOOL_OK;
    return status_fail(GPUPOOL_NO_DRIVER, "the CUDA driver did not start: %s (CUDA error %d)",
                       status_reason(result), result);
}

gpupool_status devices_check(int ordinal)
{
    int count = 0;
    if (ordinal < 0)
        return status_fail(GPUPOOL_NO_SUCH_DEVICE, "there is no device %d: ordinals start at 0",
                           ordinal);
    TRY(gpupool_device_count(&count));
    if (ordinal >= count)
        return status_fail(GPUPOOL_NO_SUCH_DEVICE, "there is no device %d: the process sees %d",
                           ordinal, count);
    return GPUPOOL_OK;
}

static bool is_current(int ordinal)
{
    CUdevice current = 0;
    unsigned long long id = 0;
    return DRIVER(cuCtxGetDevice, &current) == CUDA_SUCCESS && current == ordinal &&
           DRIVER(cuCtxGetId, NULL, &id) == CUDA_SUCCESS;
}

static CUresult retain(int ordinal, struct primary *primary)
{
    CUcontext handle = NULL;
    unsigned long long id = 0;
    CUresult result = RETRY_ON_OOM(request_on_device(ordinal, KIND_NONE, 0),
                                   DRIVER(cuDevicePrimaryCtxRetain, &handle, ordinal));
    if (result != CUDA_SUCCESS)
        return result;
    peer_access_note_context(handle, ordinal);
    DRIVER(cuCtxGetId, handle, &id);
    primary->handle = handle;
    primary->id = id;
    return CUDA_SUCCESS;
}

gpupool_status devices_enter(int ordinal, bool *pushed)
{
    *pushed = false;
    TRY(devices_check(ordinal));
    if (is_current(ordinal))
        return GPUPOOL_OK;
    struct primary unlisted = {0};
    struct primary *primary = ordinal < SETTINGS_MAX_DEVICES ? &primaries[ordinal] : &unlisted;
    unsigned long long id = primary->id; /* before the handle, which is written first */
    CUresult result =
        driver_context_lives(primary->handle, id) ? CUDA_SUCCESS : retain(ordinal, primary);
    if (result == CUDA_SUCCESS &&
        (result = driver_enter_context(primary->handle, pushed)) == CUDA_SUCCESS)
        return GPUPOOL_OK;
    return status_fail(GPUPOOL_DEVICE_UNUSABLE,
                       "device %d is there, but gives no context: %s (CUDA error %d)", ordinal,
                       status_reason(result), result);
}

gpupool_status gpupool_memory_info(int device, size_t *free_bytes, size_t *total_bytes)
{
    bool pushed;
    REQUIRE(free_bytes && total_bytes, "free_bytes or total_bytes is null");
    *free_bytes = *total_bytes = 0;
    TRY(devices_enter(device, &pushed));
    CUresult result = mem_info_get(free_bytes, total_bytes);
    driver_leave_context(pushed);
    return status_of(result, "ask device %d for its memory", device);
}
