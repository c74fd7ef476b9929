#include "allocator/calls/mapped.h"

#include "allocator/calls/admit.h"
#include "allocator/calls/ipc.h"
#include "allocator/calls/oom_report.h"
#include "allocator/calls/retry.h"
#include "allocator/device/process.h"
#include "allocator/lookup/owner.h"
#include "allocator/spill/handles.h"
#include "allocator/spill/permit.h"
#include "allocator/spill/spell.h"
#include "allocator/unpooled/stream_pools.h"
#include "driver/driver.h"

/* The tiles of sparse arrays can only be on the card. */
static bool spill(struct device *device, CUmemGenericAllocationHandle *handle, size_t size,
                  const CUmemAllocationProp *properties)
{
    if (device->usage.policy.spill == 0 || properties->allocFlags.usage != 0 ||
        !permit_spill(device, KIND_MAPPED, size))
        return false;
    bool is_spilled = handles_take(device, handle, size);
    if (is_spilled)
        spell_note_spill(device, KIND_MAPPED);
    else
        permit_explain_failure(device, size);
    return is_spilled;
}

CUresult mapped_create(CUmemGenericAllocationHandle *handle, size_t size,
                       const CUmemAllocationProp *properties, unsigned long long flags)
{
    struct retry_scope scope = retry_on_device(
        properties ? stream_pools_device_at(properties->location) : CU_DEVICE_INVALID);
    scope.kind = KIND_MAPPED;
    struct device *device = handle && properties && size > 0 ? scope.device : NULL;
    struct attempt attempt;
    CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
    permit_note_page(size);
    bool is_admitted = !device || admit_reserve(device, KIND_MAPPED, size, &attempt);
    if (is_admitted) {
        struct charge *charge = device ? charges_create(device, NULL, KIND_MAPPED, size) : NULL;
        result = RETRY_ON_OOM(scope, DRIVER(cuMemCreate, handle, size, properties, flags));
        if (charge && result == CUDA_SUCCESS)
            charges_open(charge, *handle);
        else if (charge)
            charges_discard(charge);
    }
    if (result != CUDA_ERROR_OUT_OF_MEMORY || !device)
        return result;
    if (spill(device, handle, size, properties))
        return CUDA_SUCCESS;
    *handle = 0;
    oom_report(device, is_admitted ? (struct refusal){KIND_MAPPED, size, .cause = CAUSE_CARD}
                                   : (struct refusal){KIND_MAPPED, size, CAUSE_LIMIT, &attempt});
    return result;
}

CUresult mapped_retain(CUmemGenericAllocationHandle *handle, void *address)
{
    /* NCCL asks in order to tell the kinds of memory apart, and our handles do not last. */
    struct owner owner;
    if (process_active() && owner_lock((CUdeviceptr)address, &owner)) {
        owner_unlock(&owner);
        return CUDA_ERROR_INVALID_VALUE;
    }
    CUresult result = DRIVER(cuMemRetainAllocationHandle, handle, address);
    if (result != CUDA_SUCCESS)
        return result;
    charges_note_retain(*handle, (uintptr_t)address);
    return handles_has(*handle) ? DRIVER(cuMemRelease, *handle) : CUDA_SUCCESS;
}

CUresult mapped_release(CUmemGenericAllocationHandle handle)
{
    struct claim *claims = charges_take(CLAIM_HANDLE, handle, 1);
    if (handles_has(handle))
        return charges_settle(claims, claims ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE);
    return charges_settle(claims, DRIVER(cuMemRelease, handle));
}

CUresult mapped_export(void *exported, CUmemGenericAllocationHandle handle,
                       CUmemAllocationHandleType type, unsigned long long flags)
{
    return handles_has(handle)
               ? ipc_refuse_spilled()
               : DRIVER(cuMemExportToShareableHandle, exported, handle, type, flags);
}
