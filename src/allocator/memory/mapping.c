#include "allocator/memory/mapping.h"

#include <dlfcn.h>

#include "allocator/device/events.h"
#include "allocator/device/process.h"
#include "allocator/paging/pages.h"
#include "allocator/reuse/deferred.h"
#include "base/text.h"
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

static bool is_any_loaded(const char *const *names)
{
    void *found = NULL;
    for (; !found && *names; names++)
        found = libc_dlopen(*names, RTLD_LAZY | RTLD_NOLOAD);
    if (found)
        dlclose(found);
    dlerror(); /* our misses are not the program's */
    return found;
}

/* These hand device memory to other processes and to network cards, by ways that refuse it mapped.
 */
static bool has_mpi_or_rdma(void)
{
    return is_any_loaded(
        ANY_OF("libmpi.so.40", "libmpi.so.12", "libucp.so.0", "libfabric.so.1", "libgdrapi.so.2"));
}

/* NCCL gives PyTorch's handles to a network card too, by a call that we do not see. */
void mapping_look_for_network_cards(void)
{
    if (!pages_may_be_for_rdma() ||
        !(has_mpi_or_rdma() || is_any_loaded(ANY_OF("libibverbs.so.1"))))
        return;
    pages_hold_those_for_rdma();
    MESSAGE_ONCE("spilled memory of PyTorch's expandable segments will not move, because a network "
                 "card may be using it: the program has loaded MPI, UCX or InfiniBand's library");
}

bool mapping_would_let_pages_move(struct device *device)
{
    const struct settings *settings = process_settings();
    const struct usage *card = &device->ledger.card;
    device_lock(device);
    bool is_shared = card->restrictions.no_splitting || card->restrictions.no_mapping;
    for (const struct context *context = device->contexts; context; context = context->next)
        is_shared |= context->peer_devices != 0;
    device_unlock(device);
    return !is_shared && card->policy.spill == 0 && !device->is_integrated &&
           settings->mode == MODE_POOL && DRIVER_HAS(cuCtxRecordEvent) &&
           (settings->maps_segments || !settings_is_given(settings, "GPUPOOL_SEGMENTS")) &&
           !has_mpi_or_rdma();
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

/* Gives its size if it was off the card. */
static size_t unmap_and_release(const struct segment *handle)
{
    if (!handle->page || pages_hold_for_release(handle->page))
        DRIVER(cuMemUnmap, handle->address, handle->size);
    if (handle->page)
        return pages_destroy(handle->page, false);
    DRIVER(cuMemRelease, handle->id);
    return 0;
}

void mapping_let_move(const struct heap *heap, struct segment *handle, bool is_in_graph)
{
    struct page_kind kind = {.size = handle->size};
    if (!handle->page && !handle->is_on_host)
        handle->page = pages_adopt(heap->context->device, handle->id, kind);
    if (!handle->page || heap->context->peer_devices)
        return;
    handle->page->is_in_graph = is_in_graph;
    pages_let_move(handle->page, handle->address, false);
}

static CUresult create(struct device *device, struct segment *handle, bool is_on_host)
{
    CUmemGenericAllocationHandle id = 0;
    CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
    if (!is_on_host)
        result = vmm_create(&id, handle->size, device->ordinal);
    else if ((handle->page =
                  pages_create_on_host(device, (struct page_kind){.size = handle->size})))
        result = CUDA_SUCCESS;
    handle->id = handle->page ? pages_hold(handle->page) : id;
    return result;
}

/* It stops at the first failure. Those of the list that have an id then have to be released. */
static CUresult back(const struct heap *heap, struct segment *list, bool is_on_host)
{
    CUresult result = CUDA_SUCCESS;
    for (struct segment *handle = list; handle && result == CUDA_SUCCESS; handle = handle->next)
        if ((result = create(heap->context->device, handle, is_on_host)) == CUDA_SUCCESS)
            result = vmm_map(handle->address, handle->size, handle->id, mapping_users(heap));
    for (; list && result == CUDA_SUCCESS; list = list->next)
        mapping_let_move(heap, list, false);
    return result;
}

static void undo_relock(struct device *device, const struct segment *list)
{
    struct inflight inflight;
    size_t off_card = 0;
    device_unlock_inflight(device, &inflight);
    for (; list && list->id; list = list->next)
        off_card += unmap_and_release(list);
    device_lock_inflight(device, &inflight);
    usage_remove_unpooled(&device->ledger.card, off_card);
    device->ledger.card.off_card -= off_card;
}

static void log_growth(const struct heap *heap, const struct segment *list, uint64_t began)
{
    for (; list; list = list->next, began = 0)
        events_segment_alloc(heap_span_of_segment(heap, list), began);
}

/* For a list of handles in host memory, each of which has been counted as it was made. */
static bool commit_on_host(struct heap *heap, const struct growth *growth, struct segment *list)
{
    struct range_part part = {growth->address, growth->size, growth->hole};
    if (!list || !range_add(&heap->pool, part, list))
        return false;
    usage_remove_unpooled(heap->pool.usage, growth->size);
    return true;
}

static CUresult grow_relock(struct heap *heap, struct growth *growth, bool is_on_host)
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
    bool is_refused = !is_on_host && pages_are_used(device) &&
                      pages_need_the_room(device, growth->size, driver_used_on_card());
    CUresult result = is_refused ? CUDA_ERROR_OUT_OF_MEMORY : back(heap, list, is_on_host);
    device_lock_inflight(device, &inflight);

    if (result == CUDA_SUCCESS && (is_on_host ? commit_on_host(heap, growth, list)
                                              : growth_commit_handles(growth, &heap->pool, list))) {
        log_growth(heap, list, began);
    } else {
        undo_relock(device, list);
        range_free_records(list);
        if (result != CUDA_SUCCESS && !is_on_host)
            growth_cancel(growth, &device->ledger.card);
        else if (is_on_host)
            result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    mapping_end_change(heap);
    return result;
}

CUresult mapping_grow_relock(struct heap *heap, struct growth *growth)
{
    CUresult result = grow_relock(heap, growth, false);
    if (result == CUDA_SUCCESS || result == CUDA_ERROR_OUT_OF_MEMORY || error_is_sticky(result))
        return result;
    mapping_end_relock(heap->context->device, "the driver refuses to map memory");
    return CUDA_SUCCESS;
}

bool mapping_grow_on_host_relock(struct heap *heap, size_t request)
{
    const struct usage *card = heap->pool.usage;
    const struct usage *spilled = &heap->context->device->ledger.spilled;
    size_t room = size_left(spilled->policy.limit + spilled->spare, usage_charged(spilled));
    struct range_part part = range_place(&heap->pool, request, card->policy.largest_handle);
    if (part.size > room)
        part = range_place(&heap->pool, request, 0);
    struct growth growth = {request, part.size, .address = part.address, .hole = part.hole};
    return part.size > 0 && part.size <= room && grow_relock(heap, &growth, true) == CUDA_SUCCESS;
}

/* Gives the bytes that were off the card. */
static size_t release_and_log(const struct heap *heap, const struct segment *list)
{
    size_t off_card = 0;
    for (; list; list = list->next) {
        struct release_note note;
        events_release_begin(&note, heap_span_of_segment(heap, list), 0);
        off_card += unmap_and_release(list);
        events_release_end(&note, true);
    }
    return off_card;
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
    size_t off_card = release_and_log(heap, list);
    device_lock_inflight(context->device, &inflight);
    heap->pool.usage->off_card -= off_card;
    size_t bytes = pool_released(heap->pool.usage, list);
    context->device->idle_releases_ended += !waits;
    mapping_end_change(heap);
    return bytes;
}

size_t mapping_release_dead_relock(struct heap *heap)
{
    size_t off_card = 0;
    FOR_EACH_HANDLE (handle, &heap->pool) {
        device_unlock(heap->context->device);
        off_card += unmap_and_release(handle);
        device_lock(heap->context->device);
    }
    return off_card;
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
        if (handle->page)
            pages_hold(handle->page);
        result = result ? result : vmm_allow(handle->address, handle->size, mapping_users(heap));
        device_lock(device);
    }
    mapping_end_change(heap);
    return result;
}
