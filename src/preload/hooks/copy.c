/* The plain copies that can have pageable memory at one end. */
#include "allocator/calls/bounds.h"
#include "allocator/device/pause.h"
#include "preload/hooks/hook.h"
#include "transfer/staging.h"

#define COPY(ways, meant_stream, async, symbol, ...)                                               \
    ACCESS_TO_MEMORY();                                                                            \
    if (!bounds_hold_copy((CUdeviceptr)to, (CUdeviceptr)from, size))                               \
        return CUDA_ERROR_INVALID_VALUE;                                                           \
    if (LIKELY(size < STAGING_LEAST_SIZE))                                                         \
        return THROUGH_COPY_GATE(size, DRIVER(symbol, to, from, size, ##__VA_ARGS__));             \
    struct staging_call call = {ways, (CUdeviceptr)to, (CUdeviceptr)from,                          \
                                size, meant_stream,    .is_async = (async)};                       \
    return staging_copy(&call)                                                                     \
               ? CUDA_SUCCESS                                                                      \
               : staging_note_driver(&call, THROUGH_COPY_GATE(size, DRIVER(symbol, to, from, size, \
                                                                           ##__VA_ARGS__)))

/* Each comes with and without a stream, and again for a per-thread default stream. */
#define COPY_HOOKS(ways, to_type, from_type, plain, plain_ptds, async, async_ptsz)          \
    FAST_PATH CUresult plain(to_type to, from_type from, size_t size)                       \
    {                                                                                       \
        COPY(ways, NULL, false, plain);                                                     \
    }                                                                                       \
    FAST_PATH CUresult plain_ptds(to_type to, from_type from, size_t size)                  \
    {                                                                                       \
        COPY(ways, CU_STREAM_PER_THREAD, false, plain_ptds);                                \
    }                                                                                       \
    FAST_PATH CUresult async(to_type to, from_type from, size_t size, CUstream stream)      \
    {                                                                                       \
        COPY(ways, stream, true, async, stream);                                            \
    }                                                                                       \
    FAST_PATH CUresult async_ptsz(to_type to, from_type from, size_t size, CUstream stream) \
    {                                                                                       \
        COPY(ways, per_thread(stream), true, async_ptsz, stream);                           \
    }

COPY_HOOKS(STAGING_TO_DEVICE, CUdeviceptr, const void *, cuMemcpyHtoD_v2, cuMemcpyHtoD_v2_ptds,
           cuMemcpyHtoDAsync_v2, cuMemcpyHtoDAsync_v2_ptsz)
COPY_HOOKS(STAGING_TO_HOST, void *, CUdeviceptr, cuMemcpyDtoH_v2, cuMemcpyDtoH_v2_ptds,
           cuMemcpyDtoHAsync_v2, cuMemcpyDtoHAsync_v2_ptsz)
COPY_HOOKS(STAGING_EITHER_WAY, CUdeviceptr, CUdeviceptr, cuMemcpy, cuMemcpy_ptds, cuMemcpyAsync,
           cuMemcpyAsync_ptsz)
