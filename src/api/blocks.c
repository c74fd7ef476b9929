/* Allocating and freeing, by the same paths as cudaMalloc and cudaFree. */
#include "allocator/calls/allocate.h"
#include "allocator/calls/free.h"
#include "allocator/calls/mem_info.h"
#include "allocator/device/process.h"
#include "api/devices.h"
#include "base/clock.h"
#include "base/size.h"
#include "driver/driver.h"
#include "profile/stacks/call.h"

static _Atomic uint64_t wait_limit = 60 * SECOND;

gpupool_status gpupool_set_wait_limit(unsigned milliseconds)
{
    wait_limit = milliseconds * MILLISECOND;
    return GPUPOOL_OK;
}

static bool could_ever_fit(const struct block_request *request, int device)
{
    size_t total = size_of_host_memory();
    if (!request->pinned)
        mem_info_get_total(&total, device);
    return request->size <= total;
}

static CUresult allocate(CUdeviceptr *address, size_t size, int device, unsigned flags)
{
    struct block_request request = {size, .pinned = flags & GPUPOOL_PINNED,
                                    .dedicated = flags & GPUPOOL_DEDICATED};
    if (flags & GPUPOOL_WAIT && could_ever_fit(&request, device))
        request.wait_until = clock_now() + wait_limit;
    ALLOCATION_BY("gpupool_alloc");
    return allocate_as(address, &request);
}

gpupool_status gpupool_alloc(void **pointer, size_t size, int device, unsigned flags)
{
    bool pushed;
    CUdeviceptr address = 0;
    REQUIRE(pointer, "pointer is null");
    *pointer = NULL;
    REQUIRE(!(flags & ~(unsigned)(GPUPOOL_PINNED | GPUPOOL_WAIT | GPUPOOL_DEDICATED)),
            "unknown flags");
    TRY(devices_enter(device, &pushed));
    CUresult result = size > 0 ? allocate(&address, size, device, flags) : CUDA_SUCCESS;
    driver_leave_context(pushed);
    if (result != CUDA_SUCCESS)
        return status_of(result, "allocate %s %s device %d", SIZE_TEXT(size),
                         flags & GPUPOOL_PINNED ? "of pinned host memory for" : "on", device);
    *pointer = (void *)address;
    return GPUPOOL_OK;
}

gpupool_status gpupool_free(void *pointer)
{
    if (!pointer)
        return GPUPOOL_OK;
    TRY(devices_load_driver());
    CALL_OF("gpupool_free");
    CUresult result = free_any(pointer);
    if (result == CUDA_ERROR_INVALID_VALUE)
        return status_fail(GPUPOOL_NOT_ALLOCATED,
                           "cannot free %p: it has been freed, or is not the start of a block",
                           pointer);
    return status_of(result, "free %p", pointer);
}

gpupool_status gpupool_frees_are_deferred(int *deferred)
{
    REQUIRE(deferred, "deferred is null");
    *deferred = 0;
    TRY(devices_load_driver());
    *deferred = process_is_caching() && process_settings()->free == FREE_DEFERRED;
    return GPUPOOL_OK;
}
