#include "allocator/calls/program_handles.h"

#include "allocator/calls/ipc.h"
#include "allocator/calls/request.h"
#include "allocator/device/process.h"
#include "allocator/lookup/owner.h"
#include "allocator/memory/spill_episode.h"
#include "allocator/memory/spill_handles.h"
#include "allocator/unpooled/stream_pools.h"
#include "driver/driver.h"
#include "profile/live/live.h"

CUresult program_handles_create(CUmemGenericAllocationHandle *handle, size_t size,
                                const CUmemAllocationProp *properties, unsigned long long flags)
{
    CUdevice ordinal =
        handle && properties ? stream_pools_device_at(properties->location) : CU_DEVICE_INVALID;
    struct request request = request_on_device(ordinal, KIND_MAPPED, size);
    request.needs_admission = true;
    /* The tiles of sparse arrays can only be on the card. */
    request.can_spill = properties && properties->allocFlags.usage == 0;
    remedies_note_page(size);
    CUresult result = SUPPLY(&request, DRIVER(cuMemCreate, handle, size, properties, flags));
    request_settle(&request, NULL, result == CUDA_SUCCESS && handle ? *handle : 0);
    if (result != CUDA_ERROR_OUT_OF_MEMORY || !request.device || !handle)
        return result;
    if (attempt_has_had(&request.attempt, REMEDY_HOST_MEMORY) &&
        handles_take(request.device, handle, size)) {
        episode_note_spill(request.device,
                           live_cache_of(KIND_MAPPED, remedies_caller_of(&request)));
        return CUDA_SUCCESS;
    }
    *handle = 0;
    return request_report(&request, result);
}

CUresult program_handles_retain(CUmemGenericAllocationHandle *handle, void *address)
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

CUresult program_handles_release(CUmemGenericAllocationHandle handle)
{
    struct claim *claims = charges_take(CLAIM_HANDLE, handle, 1);
    if (handles_has(handle))
        return charges_settle(claims, claims ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE);
    return charges_settle(claims, DRIVER(cuMemRelease, handle));
}

CUresult program_handles_export(void *exported, CUmemGenericAllocationHandle handle,
                                CUmemAllocationHandleType type, unsigned long long flags)
{
    return handles_has(handle)
               ? ipc_refuse_spilled()
               : DRIVER(cuMemExportToShareableHandle, exported, handle, type, flags);
}
