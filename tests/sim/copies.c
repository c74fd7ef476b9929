/* Copies and fills. Those of pinned and device memory are queued; most others are made in the call.
 */
#include <string.h>

#include "state.h"
#include "tracing.h"

static bool is_usable(CUdeviceptr address, size_t size)
{
    return memory_is_allocated(address, size) || ipc_import_around(address);
}

static bool is_pageable(CUdeviceptr address)
{
    return !memory_allocation_around(address) && !ipc_import_around(address);
}

static bool is_on_device(CUdeviceptr address)
{
    const struct range *allocation = memory_allocation_around(address);
    return allocation ? !memory_is_pinned(allocation) : !is_pageable(address);
}

CUresult cuMemsetD8_v2(CUdeviceptr address, unsigned char value, size_t size)
{
    ENTER();
    CUcontext context;
    TRY(context_get(&context));
    work_wait_for_turn(&context->legacy_stream);
    TRY(context_owner(context)->fault);
    REQUIRE(is_usable(address, size), CUDA_ERROR_INVALID_VALUE);
    memset((void *)address, value, size);
    return CUDA_SUCCESS;
}

enum ends {
    ANY_ENDS = 0,
    TO_DEVICE = 1,
    FROM_DEVICE = 2,
    ON_DEVICE = TO_DEVICE | FROM_DEVICE
};

static CUresult check_end(CUdeviceptr address, size_t size, bool must_be_known)
{
    bool is_fine = is_pageable(address) ? address && !must_be_known : is_usable(address, size);
    return is_fine ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult copy(CUdeviceptr to, CUdeviceptr from, size_t size, enum ends ends, CUstream stream,
                     bool async)
{
    TRY(stream_get(&stream));
    if (async && stream->capture != CU_STREAM_CAPTURE_STATUS_NONE)
        return CUDA_SUCCESS;
    bool pageable = is_pageable(to) || is_pageable(from);
    bool is_buffered = async && size <= 2 * MIB && is_pageable(from) && is_on_device(to);
    if ((!async || pageable) && !is_buffered)
        work_wait_for_turn(stream);
    TRY(context_owner(stream->context)->fault);
    TRY(check_end(to, size, ends & TO_DEVICE));
    TRY(check_end(from, size, ends & FROM_DEVICE));
    if (is_buffered || (async && !pageable))
        work_queue_copy(stream, to, from, size, is_buffered);
    else
        memcpy((void *)to, (void *)from, size);

    const struct tracer *tracer = sim_tracer;
    if (tracer)
        tracer->copy(size, is_on_device(to), !pageable);
    return CUDA_SUCCESS;
}

#define COPY(symbol, to_type, from_type, ends, meant_stream, async, ...)                          \
    CUresult symbol(to_type to, from_type from, size_t size, ##__VA_ARGS__)                       \
    {                                                                                             \
        ENTER();                                                                                  \
        return TRACED(sim_tracer, CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_##symbol,   \
                      NULL,                                                                       \
                      copy((CUdeviceptr)to, (CUdeviceptr)from, size, ends, meant_stream, async)); \
    }

#define COPIES(to, from, ends, plain, plain_ptds, async, async_ptsz) \
    COPY(plain, to, from, ends, NULL, false)                         \
    COPY(plain_ptds, to, from, ends, CU_STREAM_PER_THREAD, false)    \
    COPY(async, to, from, ends, stream, true, CUstream stream)       \
    COPY(async_ptsz, to, from, ends, stream_per_thread(stream), true, CUstream stream)

COPIES(CUdeviceptr, const void *, TO_DEVICE, cuMemcpyHtoD_v2, cuMemcpyHtoD_v2_ptds,
       cuMemcpyHtoDAsync_v2, cuMemcpyHtoDAsync_v2_ptsz)
COPIES(void *, CUdeviceptr, FROM_DEVICE, cuMemcpyDtoH_v2, cuMemcpyDtoH_v2_ptds,
       cuMemcpyDtoHAsync_v2, cuMemcpyDtoHAsync_v2_ptsz)
COPIES(CUdeviceptr, CUdeviceptr, ANY_ENDS, cuMemcpy, cuMemcpy_ptds, cuMemcpyAsync,
       cuMemcpyAsync_ptsz)
COPY(cuMemcpyDtoDAsync_v2, CUdeviceptr, CUdeviceptr, ON_DEVICE, stream, true, CUstream stream)
