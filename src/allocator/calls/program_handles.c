#include "allocator/calls/program_handles.h"

#include "allocator/calls/ipc.h"
#include "allocator/calls/request.h"
#include "allocator/device/process.h"
#include "allocator/lookup/owner.h"
#include "allocator/memory/release.h"
#include "allocator/memory/spill_episode.h"
#include "allocator/unpooled/charges.h"
#include "allocator/unpooled/stream_pools.h"
#include "driver/driver.h"
#include "driver/vmm.h"
#include "profile/live/live.h"

static atomic_bool any_spilled;

/* Spilled handles. The driver's one reference to each is ours, so that it can be cached. */

static struct block *add_spilled_relock(struct device *device, size_t size)
{
    struct pool *pool = &device->spilled_handles;
    struct growth growth = {size, size, .kind = SEGMENT_LARGE};
    CUmemGenericAllocationHandle handle = 0;
    if (!growth_reserve(&growth, pool->usage))
        return NULL;
    device_unlock(device);
    CUresult result = vmm_create_on_host(&handle, size, device->ordinal);
    device_lock(device);
    if (result != CUDA_SUCCESS) {
        growth_cancel(&growth, pool->usage);
        return NULL;
    }
    if (growth_commit(&growth, pool, handle) == GROWTH_PLACED)
        return pool_block_at(pool, handle);
    device_unlock(device);
    DRIVER(cuMemRelease, handle);
    device_lock(device);
    return NULL;
}

/* 0 where it cannot spill. */
static CUmemGenericAllocationHandle take_spilled(struct request *request)
{
    struct device *device = request->device;
    size_t size = request->size;
    any_spilled = true;
    device_lock(device);
    ledger_update_peaks(&device->ledger);
    struct block *block = pool_take_whole(&device->spilled_handles, size);
    if (!block && !(block = add_spilled_relock(device, size))) {
        release_cache_relock(device, &device->ledger.spilled);
        block = add_spilled_relock(device, size);
    }
    if (!block)
        remedies_note_unspilled(request);
    CUmemGenericAllocationHandle handle = block ? block->address : 0;
    device_unlock(device);
    return handle && charges_note_spilled(device, handle, size) ? handle : 0;
}

static bool is_spilled(CUmemGenericAllocationHandle handle)
{
    bool is_found = false;
    if (!any_spilled || !process_was_active())
        return false;
    FOR_EACH_DEVICE (device) {
        device_lock(device);
        const struct segment *segment = pool_segment_around(&device->spilled_handles, handle);
        is_found |= segment && segment->address == handle;
        device_unlock(device);
    }
    return is_found;
}

/* The calls. */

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
        (*handle = take_spilled(&request))) {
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
    return is_spilled(*handle) ? DRIVER(cuMemRelease, *handle) : CUDA_SUCCESS;
}

CUresult program_handles_release(CUmemGenericAllocationHandle handle)
{
    struct claim *claims = charges_take(CLAIM_HANDLE, handle, 1);
    if (is_spilled(handle))
        return charges_settle(claims, claims ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE);
    return charges_settle(claims, DRIVER(cuMemRelease, handle));
}

CUresult program_handles_export(void *exported, CUmemGenericAllocationHandle handle,
                                CUmemAllocationHandleType type, unsigned long long flags)
{
    return is_spilled(handle) ? ipc_refuse_spilled()
                              : DRIVER(cuMemExportToShareableHandle, exported, handle, type, flags);
}
