/* The calls that start the driver, and that make, connect and end contexts. */
#include "allocator/calls/peer_access.h"
#include "allocator/calls/teardown.h"
#include "allocator/lookup/open.h"
#include "preload/hooks/hook.h"
#include "transfer/staging.h"

CUresult cuInit(unsigned flags)
{
    driver_load();
    CUresult result = DRIVER(cuInit, flags);
    if (result == CUDA_SUCCESS)
        open_profiling();
    return result;
}

/* Where memory runs out at some stages of it, the driver gives an unknown error. */
#define MAKE_CONTEXT(symbol, context, device, flags, ...)                                          \
    driver_load();                                                                                 \
    CUresult result = RETRY_ON_OOM_OR(CUDA_ERROR_UNKNOWN, request_on_device(device, KIND_NONE, 0), \
                                      DRIVER(symbol, context, ##__VA_ARGS__, device));             \
    if (result == CUDA_SUCCESS)                                                                    \
        peer_access_note_context(*(context), device);                                              \
    return peer_access_note_flags(flags, result)

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device)
{
    MAKE_CONTEXT(cuCtxCreate_v2, context, device, flags, flags);
}

CUresult cuCtxCreate_v3(CUcontext *context, CUexecAffinityParam *affinities, int count,
                        unsigned flags, CUdevice device)
{
    MAKE_CONTEXT(cuCtxCreate_v3, context, device, flags, affinities, count, flags);
}

CUresult cuCtxCreate_v4(CUcontext *context, CUctxCreateParams *parameters, unsigned flags,
                        CUdevice device)
{
    MAKE_CONTEXT(cuCtxCreate_v4, context, device, flags, parameters, flags);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    MAKE_CONTEXT(cuDevicePrimaryCtxRetain, context, device, 0);
}

CUresult cuGreenCtxCreate(CUgreenCtx *green, CUdevResourceDesc resources, CUdevice device,
                          unsigned flags)
{
    driver_load();
    CUresult result = RETRY_ON_OOM(request_on_device(device, KIND_NONE, 0),
                                   DRIVER(cuGreenCtxCreate, green, resources, device, flags));
    return peer_access_note_green_context(true, result);
}

/* Peers. */

CUresult cuCtxSetFlags(unsigned flags)
{
    driver_load();
    return peer_access_note_flags(flags, DRIVER(cuCtxSetFlags, flags));
}

#define PRIMARY_FLAGS_HOOK(symbol)                                           \
    CUresult symbol(CUdevice device, unsigned flags)                         \
    {                                                                        \
        driver_load();                                                       \
        return peer_access_note_flags(flags, DRIVER(symbol, device, flags)); \
    }

PRIMARY_FLAGS_HOOK(cuDevicePrimaryCtxSetFlags)
PRIMARY_FLAGS_HOOK(cuDevicePrimaryCtxSetFlags_v2)

CUresult cuCtxEnablePeerAccess(CUcontext accessed, unsigned flags)
{
    driver_load();
    CUresult result =
        RETRY_ON_OOM(request_anywhere(), DRIVER(cuCtxEnablePeerAccess, accessed, flags));
    return peer_access_note_change(accessed, true, result);
}

CUresult cuCtxDisablePeerAccess(CUcontext accessed)
{
    driver_load();
    return peer_access_note_change(accessed, false, DRIVER(cuCtxDisablePeerAccess, accessed));
}

/* The end of a context. */

#define TEARDOWN_HOOK(symbol, type, ...)                       \
    CUresult symbol(type target)                               \
    {                                                          \
        struct teardown teardown = {__VA_ARGS__};              \
        staging_abandon();                                     \
        teardown_begin(teardown);                              \
        return teardown_end(teardown, DRIVER(symbol, target)); \
    }

TEARDOWN_HOOK(cuCtxDestroy, CUcontext, TEARDOWN_ANY_DEVICE, .handle = target, .certain = true)
TEARDOWN_HOOK(cuCtxDestroy_v2, CUcontext, TEARDOWN_ANY_DEVICE, .handle = target, .certain = true)
TEARDOWN_HOOK(cuCtxDetach, CUcontext, TEARDOWN_ANY_DEVICE, .handle = target)
TEARDOWN_HOOK(cuDevicePrimaryCtxRelease, CUdevice, .ordinal = target)
TEARDOWN_HOOK(cuDevicePrimaryCtxRelease_v2, CUdevice, .ordinal = target)
TEARDOWN_HOOK(cuDevicePrimaryCtxReset, CUdevice, .ordinal = target)
TEARDOWN_HOOK(cuDevicePrimaryCtxReset_v2, CUdevice, .ordinal = target)

/* A green context may hold the last reference to its primary one. */
CUresult cuGreenCtxDestroy(CUgreenCtx green)
{
    struct teardown teardown = {.ordinal = TEARDOWN_ANY_DEVICE};
    staging_abandon();
    teardown_begin(teardown);
    return peer_access_note_green_context(false,
                                          teardown_end(teardown, DRIVER(cuGreenCtxDestroy, green)));
}
