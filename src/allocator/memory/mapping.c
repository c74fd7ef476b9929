#include "allocator/memory/mapping.h"

#include <dlfcn.h>

#include "allocator/device/events.h"
#include "allocator/reuse/deferred.h"
#include "driver/driver.h"
#include "driver/errors.h"
#include "driver/libc_dlsym.h"
#include "driver/vmm.h"

static void await_change(struct heap *heap)
{
    while (heap->is_changing)
        device_pause_relock(heap->context->device);
}

bool mapping_begin_change_relock(struct heap *heap)
{
    if (!context_hold_relock(heap->context))
        return false;
    await_change(heap);
    return heap->is_changing = true;
}

void mapping_end_change(struct heap *heap)
{
    heap->is_changing = false;
    context_drop(heap->context);
}

void mapping_end_relock(struct device *device, const char *reason)
{
    if (!usage_maps(&device->ledger.card))
        return;
    device->ledger.card.restrictions.no_mapping = true;
    device_unlock(device);
    MESSAGE_ONCE("using ordinary segments from now on, and not mapped ones: %s", reason);
    device_lock(device);
}

/* These hand device memory to other processes and to network cards, by ways that refuse it mapped.
 */
static bool has_mpi_or_rdma(void)
{
    static const char *const names[] = {"libmpi.so.40", "libmpi.so.12", "libucp.so.0",
                                        "libfabric.so.1", "libgdrapi.so.2"};
    void *found = NULL;
    for (size_t i = 0; !found && i < sizeof names / sizeof *names; i++)
        found = libc_dlopen(names[i], RTLD_LAZY | RTLD_NOLOAD);
    if (found)
        dlclose(found);
    dlerror(); /* our misses are not the program's */
    return found;
}

static bool needs_range(const struct heap *heap)
{
    return !heap->pool.range && usage_maps(heap->pool.usage);
}

/* With room at the end for a piece of a handle that is being cut. */
static void open_range_relock(struct heap *heap)
{
    struct device *device = heap->context->device;
    size_t size = range_size_for(device->capacity);
    CUdeviceptr addresses = heap->addresses;
    device_unlock(device);
    bool is_reserved =
        addresses || DRIVER(cuMemAddressReserve, &addresses, size + GIB, 0, 0, 0) == CUDA_SUCCESS;
    device_lock(device);

    if (is_reserved)
        range_open(&heap->pool, (struct range_part){heap->addresses = addresses, .size = size});
    else
        mapping_end_relock(device, "the driver cannot reserve addresses");
}

void mapping_ready_relock(struct heap *heap)
{
    struct device *device = heap->context->device;
    /* Before others have to wait for us: one of them may have the loader's lock. */
    if (needs_range(heap)) {
        device_unlock(device);
        bool is_ruled_out = has_mpi_or_rdma();
        device_lock(device);
        if (is_ruled_out)
            mapping_end_relock(device, "the program uses MPI, UCX or GPUDirect");
    }
    if (!mapping_begin_change_relock(heap))
        return;
    if (needs_range(heap))
        open_range_relock(heap);
    mapping_end_change(heap);
}

static void unmap_and_release(const struct segment *handle)
{
    DRIVER(cuMemUnmap, handle->address, handle->size);
    DRIVER(cuMemRelease, handle->id);
}

/* All of them, or none. */
static CUresult back(struct segment *list, int ordinal, uint64_t users)
{
    CUresult result = CUDA_SUCCESS;
    struct segment *handle = list;
    for (; handle; handle = handle->next) {
        CUmemGenericAllocationHandle id = 0;
        if ((result = vmm_create(&id, handle->size, ordinal)) != CUDA_SUCCESS)
            break;
        handle->id = id;
        if ((result = vmm_map(handle->address, handle->size, id, users)) != CUDA_SUCCESS) {
            DRIVER(cuMemRelease, id);
            break;
        }
    }
    for (; handle && list != handle; list = list->next)
        unmap_and_release(list);
    return result;
}

static void undo_relock(struct device *device, const struct segment *list)
{
    struct inflight inflight;
    device_unlock_inflight(device, &inflight);
    for (; list; list = list->next)
        unmap_and_release(list);
    device_lock_inflight(device, &inflight);
}

static void log_growth(const struct heap *heap, const struct segment *list, uint64_t began)
{
    for (; list; list = list->next, began = 0)
        events_segment_alloc(heap_span_of_segment(heap, list), began);
}

CUresult mapping_grow_relock(struct heap *heap, struct growth *growth)
{
    struct device *device = heap->context->device;
    struct inflight inflight;
    struct segment *list = range_divide((struct range_part){growth->address, .size = growth->size},
                                        device->ledger.card.policy.largest_handle);
    uint64_t began = events_clock();
    /* The lock has been held since mapping_ready_relock, so there is nothing to wait for. */
    heap->is_changing = true;
    heap->context->holders++;
    device_unlock_inflight(device, &inflight);
    CUresult result = back(list, device->ordinal, mapping_users(heap));
    device_lock_inflight(device, &inflight);

    if (result != CUDA_SUCCESS) {
        growth_cancel(growth, &device->ledger.card);
    } else if (growth_commit_handles(growth, &heap->pool, list)) {
        log_growth(heap, list, began);
        list = NULL;
    } else {
        undo_relock(device, list);
    }
    range_free_records(list);
    mapping_end_change(heap);
    if (result == CUDA_SUCCESS || result == CUDA_ERROR_OUT_OF_MEMORY || error_is_sticky(result))
        return result;
    mapping_end_relock(device, "the driver refuses to map memory");
    return CUDA_SUCCESS;
}

static void release_and_log(const struct heap *heap, const struct segment *list)
{
    for (; list; list = list->next) {
        struct release_note note;
        events_release_begin(&note, heap_span_of_segment(heap, list), 0);
        unmap_and_release(list);
        events_release_end(&note, true);
    }
}

/* After a deferred free, a block can be free while kernels still use it, and an unmap does not
 * wait. */
size_t mapping_release_relock(struct heap *heap, enum mapping_release which)
{
    struct context *context = heap->context;
    bool only_surplus = which == MAPPING_SURPLUS;
    bool waits = which == MAPPING_ALL;
    if (!heap->pool.range || (!waits && (heap->is_changing || context_is_closing(context))) ||
        !range_has_free_handle(&heap->pool, only_surplus) ||
        (!waits && !deferred_reuse_is_over_relock(context)) || !mapping_begin_change_relock(heap))
        return 0;
    struct segment *list =
        waits || deferred_reuse_is_over(context) ? range_evict(&heap->pool, only_surplus) : NULL;
    if (waits)
        deferred_await_reuse_held_relock(context);

    struct inflight inflight;
    context->device->idle_releases_begun += !waits;
    device_unlock_inflight(context->device, &inflight);
    release_and_log(heap, list);
    device_lock_inflight(context->device, &inflight);
    size_t bytes = pool_released(heap->pool.usage, list);
    context->device->idle_releases_ended += !waits;
    mapping_end_change(heap);
    return bytes;
}

void mapping_release_dead_relock(struct heap *heap)
{
    FOR_EACH_HANDLE (handle, &heap->pool) {
        device_unlock(heap->context->device);
        unmap_and_release(handle);
        device_lock(heap->context->device);
    }
}

CUresult mapping_open_to_peers_relock(struct heap *heap)
{
    struct device *device = heap->context->device;
    CUresult result = CUDA_SUCCESS;
    mapping_end_relock(device, "the program has enabled peer access");
    if (!mapping_begin_change_relock(heap))
        return result;
    FOR_EACH_HANDLE (handle, &heap->pool) {
        device_unlock(device);
        result = result ? result : vmm_allow(handle->address, handle->size, mapping_users(heap));
        device_lock(device);
    }
    mapping_end_change(heap);
    return result;
}
