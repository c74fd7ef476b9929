#include "allocator/calls/program_handles.h"

#include "allocator/calls/ipc.h"
#include "allocator/calls/request.h"
#include "allocator/device/events.h"
#include "allocator/device/process.h"
#include "allocator/handles/handles.h"
#include "allocator/lookup/bounds_cache.h"
#include "allocator/lookup/current.h"
#include "allocator/lookup/owner.h"
#include "allocator/memory/background.h"
#include "allocator/memory/release.h"
#include "allocator/memory/spill_episode.h"
#include "allocator/unpooled/charges.h"
#include "allocator/unpooled/stream_pools.h"
#include "driver/driver.h"
#include "driver/vmm.h"
#include "profile/live/live.h"

/* Spilling. */

static CUmemGenericAllocationHandle add_spilled(const struct handle_request *wanted)
{
    struct device *device = wanted->device;
    CUmemGenericAllocationHandle handle = 0;
    device_lock(device);
    bool fits = usage_add_unpooled(&device->ledger.spilled, wanted->size);
    device_unlock(device);
    if (!fits)
        return 0;
    if (vmm_create_on_host(&handle, wanted->size, device->ordinal) == CUDA_SUCCESS) {
        if (handles_add(wanted, handle, NULL, 0))
            return handle;
        DRIVER(cuMemRelease, handle);
    }
    device_lock(device);
    usage_remove_unpooled(&device->ledger.spilled, wanted->size);
    device_unlock(device);
    return 0;
}

static CUmemGenericAllocationHandle add_page(const struct handle_request *wanted)
{
    struct device *device = wanted->device;
    struct page_kind kind = handles_page_kind(wanted);
    struct page *page = kind.size ? pages_create_on_host(device, kind) : NULL;
    CUmemGenericAllocationHandle value = page ? handles_add(wanted, pages_hold(page), page, 0) : 0;
    if (page && !value) {
        pages_destroy(page, false);
        device_lock(device);
        usage_remove_unpooled(&device->ledger.card, wanted->size);
        device->ledger.card.off_card -= wanted->size;
        device_unlock(device);
    }
    return value;
}

/* 0 where it cannot spill. `as_page` is NULL for memory that could not move. */
static CUmemGenericAllocationHandle take_spilled(struct request *request,
                                                 const struct handle_request *as_page)
{
    struct device *device = request->device;
    struct handle_request for_good = {device, &device->spilled_handles, .size = request->size};
    const struct handle_request *wanted = as_page ? as_page : &for_good;
    __auto_type add = as_page ? add_page : add_spilled;
    CUmemGenericAllocationHandle handle = handles_take(wanted);
    if (handle || (handle = add(wanted)))
        return handle;
    device_lock(device);
    release_cache_relock(device, &device->ledger.spilled);
    device_unlock(device);
    if ((handle = add(wanted)))
        return handle;
    device_lock(device);
    remedies_note_unspilled(request);
    device_unlock(device);
    return 0;
}

/* Creating. */

/* Compressible memory is scarce, and sparse arrays' tiles are mapped by calls of their own. */
static bool can_be_pooled(size_t size, const CUmemAllocationProp *properties,
                          unsigned long long flags)
{
    return process_is_caching() && flags == 0 && size % DRIVER_PAGE == 0 &&
           !properties->win32HandleMetaData && !properties->allocFlags.compressionType &&
           !properties->allocFlags.usage;
}

/*
 * PyTorch's allocator keeps its handles to itself, and asks for them before it says where they go.
 * A newer driver could have a call that takes a handle, and that we would not translate.
 */
static bool takes_alias(void)
{
    int version = 0;
    return call_noted_site()->is_pytorchs && DRIVER(cuDriverGetVersion, &version) == CUDA_SUCCESS &&
           version <= DRIVER_NEWEST_KNOWN_VERSION;
}

static void note_growth(struct device *device)
{
    struct context *context = context_current();
    const struct usage *usage = &device->ledger.card;
    device_lock(device);
    if (context && context->device == device && usage->held > usage->most_held)
        context_measure_card_relock(context);
    device_unlock(device);
    background_watch(device);
}

static bool is_room_needed_for_tables(const struct request *request)
{
    return request->can_be_paged && pages_need_the_room(request->device, request->size,
                                                        context_used_on_device(request->device));
}

static CUresult create_on_card(struct request *request, const struct handle_request *pooled,
                               CUmemGenericAllocationHandle *handle,
                               const CUmemAllocationProp *properties, unsigned long long flags)
{
    uint64_t began = 0;
    CUresult result =
        SUPPLY(request, is_room_needed_for_tables(request)
                            ? CUDA_ERROR_OUT_OF_MEMORY
                            : (began = events_clock(),
                               DRIVER(cuMemCreate, handle, request->size, properties, flags)));
    CUmemGenericAllocationHandle real = result == CUDA_SUCCESS && handle ? *handle : 0;
    CUmemGenericAllocationHandle value =
        real && pooled ? handles_add(pooled, real, NULL, began) : 0;
    if (value) {
        *handle = value;
        note_growth(request->device);
    } else {
        request_settle(request, NULL, real);
    }
    return result;
}

static void count_failure(struct device *device)
{
    device_lock(device);
    device->ledger.card.counters.allocations++;
    device->ledger.card.counters.failures++;
    device_unlock(device);
}

CUresult program_handles_create(CUmemGenericAllocationHandle *handle, size_t size,
                                const CUmemAllocationProp *properties, unsigned long long flags)
{
    CUdevice ordinal =
        handle && properties ? stream_pools_device_at(properties->location) : CU_DEVICE_INVALID;
    struct request request = request_on_device(ordinal, KIND_MAPPED, size);
    struct device *device = handle && properties ? request.device : NULL;
    const struct handle_request *pooled =
        device && can_be_pooled(size, properties, flags)
            ? &(struct handle_request){device, &device->handles, size, *properties, takes_alias()}
            : NULL;
    remedies_note_page(size);
    CUmemGenericAllocationHandle cached = pooled ? handles_take(pooled) : 0;
    if (cached) {
        *handle = cached;
        return CUDA_SUCCESS;
    }
    request.needs_admission = true;
    /* The tiles of sparse arrays can only be on the card. */
    request.can_spill = properties && properties->allocFlags.usage == 0;
    request.can_be_paged = pooled && handles_page_kind(pooled).size > 0;
    CUresult result = create_on_card(&request, pooled, handle, properties, flags);
    if (result != CUDA_ERROR_OUT_OF_MEMORY || !device)
        return result;
    if (attempt_has_had(&request.attempt, REMEDY_HOST_MEMORY) &&
        (*handle = take_spilled(&request, request.can_be_paged ? pooled : NULL))) {
        episode_note_spill(device, request.can_be_paged
                                       ? FRAMEWORK_NONE
                                       : live_cache_of(KIND_MAPPED, remedies_caller_of(&request)));
        return CUDA_SUCCESS;
    }
    *handle = 0;
    if (pooled)
        count_failure(device);
    return request_report(&request, result);
}

/* The other calls. */

CUresult program_handles_map(CUdeviceptr address, size_t size, size_t offset,
                             CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    CUresult result =
        RETRY_ON_OOM(request_anywhere(), handles_map(address, size, offset, handle, flags));
    if (result == CUDA_SUCCESS)
        charges_note_mapping(handle, address, size);
    return result;
}

CUresult program_handles_retain(CUmemGenericAllocationHandle *handle, void *address)
{
    /* NCCL asks in order to tell the kinds of memory apart, and our handles do not last. */
    struct owner owner;
    if (process_active() && owner_lock((CUdeviceptr)address, &owner)) {
        owner_unlock(&owner);
        return CUDA_ERROR_INVALID_VALUE;
    }
    CUresult result = handles_retain(handle, address);
    if (result == CUDA_SUCCESS)
        charges_note_retain(*handle, (uintptr_t)address);
    return result;
}

CUresult program_handles_unmap(CUdeviceptr address, size_t size)
{
    struct claim *claims = charges_take(CLAIM_MAPPING, address, size);
    CUresult result = charges_settle(claims, handles_unmap(address, size));
    if (result == CUDA_SUCCESS)
        bounds_cache_forget_pages(address, size);
    return result;
}

CUresult program_handles_release(CUmemGenericAllocationHandle handle)
{
    struct claim *claims = charges_take(CLAIM_HANDLE, handle, 1);
    return charges_settle(claims, handles_release(handle));
}

CUresult program_handles_export(void *exported, CUmemGenericAllocationHandle handle,
                                CUmemAllocationHandleType type, unsigned long long flags)
{
    CUmemGenericAllocationHandle real = handles_share(handle);
    if (handles_is_spilled(handle))
        return ipc_refuse_spilled();
    return DRIVER(cuMemExportToShareableHandle, exported, real, type, flags);
}
