/* Devices, and primary, created and green contexts. */
#include <stdio.h>

#include "state.h"

enum {
    STACK_DEPTH = 16
};

static _Thread_local CUcontext stack[STACK_DEPTH]; /* [0] stays null: no context */
static _Thread_local int top;
static unsigned long long ids_given;
static CUcontext created;

CUresult context_get(CUcontext *current)
{
    *current = stack[top];
    REQUIRE(*current, CUDA_ERROR_INVALID_CONTEXT);
    return (*current)->id ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUcontext context_owner(CUcontext context)
{
    return context->parent ? context->parent : context;
}

static CUresult check_device(CUdevice device)
{
    return device >= 0 && device < sim.device_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

static void bring_to_life(CUcontext context, CUdevice device)
{
    context->device = device;
    context->id = ++ids_given;
    context->legacy_stream.context = context;
}

static CUcontext create(CUdevice device)
{
    CUcontext context = calloc(1, sizeof *context);
    bring_to_life(context, device);
    LL_PREPEND(created, context);
    return context;
}

static void destroy(CUcontext context)
{
    work_drop_all(context);
    stream_drop_all(context);
    memory_drop_all(context);
    context->id = 0;
    context->fault = CUDA_SUCCESS;
    context->peer_devices = 0;
    context->local_memory = 0;
}

static CUresult take_own_memory(CUcontext context)
{
    CUdeviceptr own;
    size_t size = (size_t)sim_option("SIM_CONTEXT_MIB", 0) * MIB;
    CUresult result = size ? memory_take(context, &own, size, MEMORY_DEVICE) : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS)
        destroy(context);
    return result;
}

static CUcontext retain_primary(CUdevice device)
{
    CUcontext primary = &sim.devices[device].primary;
    if (!primary->id)
        bring_to_life(primary, device);
    primary->references++;
    return primary;
}

static CUresult release_primary(CUdevice device)
{
    CUcontext primary = &sim.devices[device].primary;
    REQUIRE(primary->references > 0, CUDA_ERROR_INVALID_CONTEXT);
    if (--primary->references == 0)
        destroy(primary);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    ENTER();
    *count = sim.device_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device)
{
    ENTER();
    snprintf(name, (size_t)length, "Simulated GPU");
    return check_device(device);
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device)
{
    ENTER();
    *bytes = sim.capacity;
    return check_device(device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    ENTER();
    TRY(check_device(device));
    CUcontext primary = &sim.devices[device].primary;
    if (!primary->id) {
        bring_to_life(primary, device);
        TRY(take_own_memory(primary));
    }
    *context = retain_primary(device);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
    ENTER();
    TRY(check_device(device));
    return release_primary(device);
}

/* The handle and the references outlive a reset; the id does not. */
CUresult cuDevicePrimaryCtxReset_v2(CUdevice device)
{
    ENTER();
    TRY(check_device(device));
    destroy(&sim.devices[device].primary);
    return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device)
{
    ENTER();
    TRY(check_device(device));
    CUcontext made = create(device);
    TRY(take_own_memory(made));
    *context = stack[++top] = made;
    return CUDA_SUCCESS;
}

VARIANT(cuCtxCreate_v3,
        (CUcontext * context, CUexecAffinityParam *affinities, int count, unsigned flags,
         CUdevice device),
        cuCtxCreate_v2(context, flags, device))
VARIANT(cuCtxCreate_v4,
        (CUcontext * context, CUctxCreateParams *parameters, unsigned flags, CUdevice device),
        cuCtxCreate_v2(context, flags, device))

CUresult cuCtxDestroy_v2(CUcontext context)
{
    ENTER();
    REQUIRE(context, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(context->id && context != &sim.devices[context->device].primary,
            CUDA_ERROR_INVALID_CONTEXT);
    destroy(context);
    top -= stack[top] == context;
    return CUDA_SUCCESS;
}

VARIANT(cuDevicePrimaryCtxRelease, (CUdevice device), cuDevicePrimaryCtxRelease_v2(device))
VARIANT(cuDevicePrimaryCtxReset, (CUdevice device), cuDevicePrimaryCtxReset_v2(device))
VARIANT(cuCtxDestroy, (CUcontext context), cuCtxDestroy_v2(context))
VARIANT(cuCtxDetach, (CUcontext context), cuCtxDestroy_v2(context))

CUresult cuCtxGetCurrent(CUcontext *context)
{
    ENTER();
    *context = stack[top];
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    ENTER();
    if (!context)
        top -= top > 0;
    else
        stack[top += top == 0] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context)
{
    ENTER();
    REQUIRE(context && top + 1 < STACK_DEPTH, CUDA_ERROR_INVALID_VALUE);
    stack[++top] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context)
{
    ENTER();
    REQUIRE(top > 0, CUDA_ERROR_INVALID_CONTEXT);
    *context = stack[top--];
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    ENTER();
    CUcontext context;
    TRY(context_get(&context));
    *device = context->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id)
{
    ENTER();
    if (!context)
        TRY(context_get(&context));
    REQUIRE(context->id, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    *id = context->id;
    return CUDA_SUCCESS;
}

static CUresult set_peer_access(CUcontext accessed, bool enabled)
{
    CUcontext context;
    TRY(context_get(&context));
    REQUIRE(context->device != accessed->device, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    accessed->peer_devices &= ~(1U << context->device);
    accessed->peer_devices |= (unsigned)enabled << context->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext accessed, unsigned flags)
{
    ENTER();
    return set_peer_access(accessed, true);
}

CUresult cuCtxDisablePeerAccess(CUcontext accessed)
{
    ENTER();
    return set_peer_access(accessed, false);
}

#if CUDA_VERSION >= 12040

/* Devices here have no multiprocessors to divide. */
VARIANT(cuDeviceGetDevResource, (CUdevice device, CUdevResource *all, CUdevResourceType type),
        check_device(device))
VARIANT(cuDevSmResourceSplitByCount,
        (CUdevResource * parts, unsigned *count, const CUdevResource *all, CUdevResource *rest,
         unsigned flags, unsigned least),
        CUDA_SUCCESS)
VARIANT(cuDevResourceGenerateDesc,
        (CUdevResourceDesc * description, CUdevResource *parts, unsigned count), CUDA_SUCCESS)

CUresult cuGreenCtxCreate(CUgreenCtx *green, CUdevResourceDesc resources, CUdevice device,
                          unsigned flags)
{
    ENTER();
    TRY(check_device(device));
    CUcontext context = create(device);
    context->parent = retain_primary(device);
    *green = (CUgreenCtx)context;
    return CUDA_SUCCESS;
}

CUresult cuCtxFromGreenCtx(CUcontext *context, CUgreenCtx green)
{
    ENTER();
    *context = (CUcontext)green;
    return CUDA_SUCCESS;
}

#endif

CUresult cuGreenCtxDestroy(CUgreenCtx green)
{
    ENTER();
    CUcontext context = (CUcontext)green;
    destroy(context);
    return release_primary(context->device);
}

/* Flags change nothing here. */

CUresult cuCtxGetFlags(unsigned *flags)
{
    *flags = 0;
    return CUDA_SUCCESS;
}

VARIANT(cuCtxSetFlags, (unsigned flags), CUDA_SUCCESS)
VARIANT(cuDevicePrimaryCtxSetFlags, (CUdevice device, unsigned flags), CUDA_SUCCESS)
VARIANT(cuDevicePrimaryCtxSetFlags_v2, (CUdevice device, unsigned flags), CUDA_SUCCESS)
