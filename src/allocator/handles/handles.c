#include "allocator/handles/handles.h"

#include <stdlib.h>
#include <utlist.h>

#include "allocator/device/capture.h"
#include "allocator/device/events.h"
#include "allocator/device/process.h"
#include "allocator/handles/addresses.h"
#include "base/clock.h"
#include "driver/driver.h"
#include "pool/cache.h"

/* It is held across the driver's calls, so that each change is whole. None of them waits. */
static struct lock lock = LOCK_INITIALIZER(LOCK_HANDLES);
static struct handle *handles;
static struct handle_class *classes;
static bool has_freed_addresses;
static atomic_bool is_used;

static THREAD_LOCAL bool has_lock;
static THREAD_LOCAL CUmemGenericAllocationHandle last_taken;

/* False for a call from inside our own, by a tool or a signal's handler. It goes to the driver. */
static bool take_lock(void)
{
    if (has_lock || !process_active())
        return false;
    process_note_driver_in_use();
    lock_take(&lock);
    return has_lock = true;
}

static void release_lock(const bool *was_taken)
{
    if (!*was_taken)
        return;
    has_lock = false;
    lock_release(&lock);
}

#define LOCK_IF(condition) \
    __attribute__((cleanup(release_lock))) const bool is_locked = (condition) && take_lock()

static struct handle *find(CUmemGenericAllocationHandle value)
{
    struct handle *handle;
    HASH_FIND(hh, handles, &value, sizeof value, handle);
    return handle;
}

static struct pool *pool_of(const struct handle *handle)
{
    return handle->class->key.pool;
}

static bool is_spilled(const struct handle *handle)
{
    return pool_of(handle) == &handle->class->device->spilled_handles;
}

/* Before the driver is asked about it, or about its mapping. */
static void hold(struct handle *handle)
{
    if (handle->page)
        handle->real = pages_hold(handle->page);
}

static bool is_paged_out(const struct handle *handle)
{
    return handle->page && handle->page->place != PAGE_ON_CARD;
}

/* The log. */

static struct event event_of(const struct handle *handle, enum event_type type)
{
    return (struct event){.type = type,
                          .device = (uint32_t)handle->class->device->ordinal,
                          .ptr = handle->value,
                          .size = handle->class->key.size,
                          .actual = handle->class->key.size,
                          .kind = KIND_MAPPED,
                          .source = is_spilled(handle) ? SOURCE_SPILL : SOURCE_POOL,
                          .thread = call_thread(),
                          .in_capture = capture_any_open()};
}

static void log_call(const struct handle *handle, enum event_type type, bool is_hit)
{
    if (!watch_is_on())
        return;
    struct event event = event_of(handle, type);
    event.reused = is_hit && !is_spilled(handle);
    call_log(event);
}

static void log_segment(const struct handle *handle, enum event_type type, uint64_t began)
{
    if (!queue_is_open() || is_spilled(handle))
        return;
    struct event event = event_of(handle, type);
    queue_add(&event, began);
}

static void log_map(const struct handle *handle, CUdeviceptr address)
{
    if (!queue_is_open())
        return;
    struct event event = event_of(handle, EVENT_MAP);
    event.address = address;
    queue_add(&event, 0);
}

/* Classes. */

static struct handle_class_key key_of(const struct handle_request *request)
{
    return (struct handle_class_key){request->size, request->pool, request->properties,
                                     request->takes_alias};
}

static struct handle_class *find_class(const struct handle_request *request)
{
    struct handle_class_key key = key_of(request);
    struct handle_class *class;
    HASH_FIND(hh, classes, &key, sizeof key, class);
    return class;
}

static struct handle_class *join_class(const struct handle_request *request)
{
    struct handle_class *class = find_class(request);
    if (!class && (class = malloc(sizeof *class))) {
        *class = (struct handle_class){key_of(request), .device = request->device};
        HASH_ADD(hh, classes, key, sizeof class->key, class);
        if (!HASH_WAS_ADDED(class)) {
            free(class);
            return NULL;
        }
    }
    if (class)
        class->members++;
    return class;
}

static void leave_class(struct handle_class *class)
{
    if (!class || --class->members > 0)
        return;
    HASH_DELETE(hh, classes, class);
    free(class);
}

/* Giving back. */

static void stop_keeping(struct handle *handle)
{
    hold(handle);
    addresses_catch_up_with(handle);
    handle->can_be_kept = false;
    if (handle->release_is_withheld && !handle->page) {
        DRIVER(cuMemRelease, handle->real);
        handle->release_is_withheld = false;
    }
}

static void share(struct handle *handle)
{
    stop_keeping(handle);
    handle->is_shared = true;
}

static void forget(struct handle *handle)
{
    if (handle->is_cached)
        DL_DELETE(handle->class->cached, handle);
    HASH_DELETE(hh, handles, handle);
    leave_class(handle->class);
    free(handle);
}

static size_t give_back_unlock(struct device *device, struct pool *pool, struct segment *evicted)
{
    struct inflight inflight;
    size_t off_card = 0;
    if (!evicted) {
        device_unlock(device);
        return 0;
    }
    device->idle_releases_begun++;
    device_unlock_inflight(device, &inflight);
    for (const struct segment *segment = evicted; segment; segment = segment->next) {
        struct handle *handle = find(segment->address);
        uint64_t began = events_clock();
        stop_keeping(handle);
        off_card += handle->page ? pages_destroy(handle->page, handle->is_shared) : 0;
        log_segment(handle, EVENT_SEGMENT_FREE, began);
        forget(handle);
    }
    device_lock_inflight(device, &inflight);
    pool->usage->off_card -= off_card;
    size_t bytes = pool_released(pool->usage, evicted);
    device->idle_releases_ended++;
    device_unlock(device);
    return bytes;
}

size_t handles_give_back(struct device *device, struct pool *pool, bool only_surplus)
{
    LOCK_IF(is_used);
    if (!is_locked)
        return 0;
    device_lock(device);
    return give_back_unlock(device, pool,
                            only_surplus ? cache_evict_surplus(pool) : pool_evict_all(pool));
}

/* Taking. */

/* Needs the device's lock. */
static void give_to_program(struct handle *handle, bool is_hit)
{
    struct ledger *ledger = &handle->class->device->ledger;
    if (is_spilled(handle))
        ledger_update_peaks(ledger);
    pool_take_from(pool_of(handle), handle->segment, handle->segment->size);
    ledger->card.counters.allocations++;
    ledger->card.counters.hits += is_hit && !is_spilled(handle);
    handle->references = 1;
    handle->release_is_withheld = handle->is_cached = false;
    handle->has_been_mapped = handle->is_at_old_addresses = false;
    handle->is_pytorchs = call_noted_site()->is_pytorchs;
    handle->taken_at = clock_now();
    last_taken = handle->value;
    log_call(handle, EVENT_ALLOC, is_hit);
}

CUmemGenericAllocationHandle handles_take(const struct handle_request *request)
{
    LOCK_IF(is_used);
    struct handle_class *class = is_locked ? find_class(request) : NULL;
    struct handle *handle = class ? class->cached : NULL;
    if (!handle)
        return 0;
    DL_DELETE(class->cached, handle);
    device_lock(request->device);
    give_to_program(handle, true);
    device_unlock(request->device);
    return handle->value;
}

/* An alias is the record's own address, which no handle of the driver's can equal. */
static struct handle *record(const struct handle_request *request,
                             CUmemGenericAllocationHandle real)
{
    struct handle_class *class = join_class(request);
    struct handle *handle = class ? malloc(sizeof *handle) : NULL;
    if (handle) {
        *handle = (struct handle){request->takes_alias ? (uintptr_t)handle : real, real,
                                  .class = class, .can_be_kept = true};
        HASH_ADD(hh, handles, value, sizeof real, handle);
        if (HASH_WAS_ADDED(handle))
            return handle;
    }
    free(handle);
    leave_class(class);
    return NULL;
}

/* Only behind an alias can the memory change. Small handles hold small tensors, which are hot. */
struct page_kind handles_page_kind(const struct handle_request *request)
{
    struct page_kind kind = {request->size, request->properties.requestedHandleTypes,
                             request->properties.allocFlags.gpuDirectRDMACapable};
    bool can_move =
        request->takes_alias && request->size > DRIVER_PAGE && pages_allow(request->device, kind);
    return can_move ? kind : (struct page_kind){0};
}

CUmemGenericAllocationHandle handles_add(const struct handle_request *request,
                                         CUmemGenericAllocationHandle real, struct page *page,
                                         uint64_t began)
{
    struct device *device = request->device;
    LOCK_IF(is_used = true);
    /* The driver has reused a value that we still have, where a release went round the hooks. */
    struct handle *stale = is_locked ? find(real) : NULL;
    if (stale)
        stale->can_be_kept = false;
    struct handle *handle = is_locked && !stale ? record(request, real) : NULL;
    if (!handle)
        return 0;
    device_lock(device);
    if (!(handle->segment =
              pool_add_segment(request->pool, handle->value, request->size, SEGMENT_LARGE))) {
        device_unlock(device);
        forget(handle);
        return 0;
    }
    usage_remove_unpooled(request->pool->usage, request->size);
    log_segment(handle, EVENT_SEGMENT_ALLOC, began);
    give_to_program(handle, false);
    give_back_unlock(device, request->pool, cache_evict_surplus(request->pool));
    struct page_kind kind = handles_page_kind(request);
    handle->page = page || kind.size == 0 ? page : pages_adopt(device, real, kind);
    return handle->value;
}

/* The end of the program's use. */

static bool is_in_use(const struct handle *handle)
{
    return handle->references > 0 || (handle->mappings && handle->mappings->state != MAPPING_KEPT);
}

/*
 * An engine that sleeps gives up its memory for another program's sake, and keeps its addresses.
 * So does PyTorch in empty_cache(), but what that frees is cached under its other allocator too.
 */
static bool may_be_an_engines(const struct handle *handle)
{
    return !handle->is_pytorchs && !is_spilled(handle) &&
           (handle->is_at_old_addresses || !has_freed_addresses);
}

static bool is_worth_keeping(const struct handle *handle)
{
    return handle->can_be_kept && !is_paged_out(handle) && !may_be_an_engines(handle) &&
           !usage_has_had_long(pool_of(handle)->usage, clock_now() - handle->taken_at);
}

static void end_if_unused(struct handle *handle)
{
    struct device *device = handle->class->device;
    struct pool *pool = pool_of(handle);
    if (is_in_use(handle))
        return;
    device_lock(device);
    if (is_spilled(handle))
        ledger_update_peaks(&device->ledger);
    pool_begin_free(pool, handle->segment->lowest);
    pool_finish_free(pool, handle->segment->lowest);
    pool->usage->counters.frees++;
    log_call(handle, EVENT_FREE, false);
    if (!is_worth_keeping(handle)) {
        pool_evict(pool, handle->segment);
        give_back_unlock(device, pool, handle->segment);
        return;
    }
    handle->is_cached = true;
    DL_PREPEND(handle->class->cached, handle);
    give_back_unlock(device, pool, cache_evict_surplus(pool));
}

/* The program's calls. */

CUresult handles_reserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                         unsigned long long flags)
{
    LOCK_IF(true);
    if (!is_locked)
        return DRIVER(cuMemAddressReserve, address, size, alignment, hint, flags);
    const struct handle *likely = find(last_taken);
    return addresses_reserve(address, size, alignment, hint, flags,
                             likely && !likely->is_cached ? likely : NULL);
}

CUresult handles_free_addresses(CUdeviceptr address, size_t size)
{
    LOCK_IF(true);
    if (!is_locked)
        return DRIVER(cuMemAddressFree, address, size);
    has_freed_addresses = true;
    return addresses_free(address, size);
}

static void note_unmapped(CUdeviceptr address, size_t size)
{
    for (struct mapping *mapping; (mapping = addresses_mapping_in(address, size));) {
        struct handle *handle = mapping->handle;
        addresses_remove(mapping);
        end_if_unused(handle);
    }
}

static CUresult map_anew(CUdeviceptr address, size_t size, size_t offset,
                         CUmemGenericAllocationHandle value, unsigned long long flags)
{
    struct handle *handle = find(value);
    addresses_catch_up(address, size);
    if (handle) {
        hold(handle);
        addresses_catch_up_with(handle);
    }
    CUresult result = DRIVER(cuMemMap, address, size, offset, handle ? handle->real : value, flags);
    if (result != CUDA_SUCCESS)
        return result;
    note_unmapped(address, size); /* by a call that we do not follow, such as cuMemFree */
    if (!(handle = find(value)))
        return CUDA_SUCCESS;
    bool is_only = !handle->mappings && size == handle->class->key.size;
    if (!addresses_add(address, size, handle) || !is_only)
        stop_keeping(handle);
    return CUDA_SUCCESS;
}

CUresult handles_map(CUdeviceptr address, size_t size, size_t offset,
                     CUmemGenericAllocationHandle value, unsigned long long flags)
{
    LOCK_IF(is_used);
    if (!is_locked)
        return DRIVER(cuMemMap, address, size, offset, value, flags);
    struct handle *handle = find(value);
    if (handle && handle->is_cached) /* on which the driver would crash */
        return CUDA_ERROR_INVALID_VALUE;
    bool is_reused = handle && offset == 0 && flags == 0 && addresses_reuse(address, size, handle);
    CUresult result = is_reused ? CUDA_SUCCESS : map_anew(address, size, offset, value, flags);
    if (result != CUDA_SUCCESS || !(handle = find(value)))
        return result;
    log_map(handle, address);
    handle->has_been_mapped = true;
    const struct reservation *reservation = handle->mappings ? handle->mappings->reservation : NULL;
    handle->is_at_old_addresses = reservation && reservation->has_had_unmap;
    return CUDA_SUCCESS;
}

static bool is_usual(const CUmemAccessDesc *access, size_t count, const struct handle *handle)
{
    return access && count == 1 && access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE &&
           access->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
           access->location.id == handle->class->device->ordinal;
}

static bool lies_within(const struct mapping *mapping, CUdeviceptr address, size_t size)
{
    return mapping->address >= address && mapping->address - address + mapping->size <= size;
}

CUresult handles_set_access(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                            size_t count)
{
    LOCK_IF(is_used);
    if (!is_locked)
        return DRIVER(cuMemSetAccess, address, size, access, count);
    bool is_as_kept = true;
    FOR_EACH_MAPPING_IN (mapping, address, size) {
        hold(mapping->handle);
        is_as_kept &= mapping->state != MAPPING_KEPT && lies_within(mapping, address, size) &&
                      is_usual(access, count, mapping->handle);
    }
    if (!is_as_kept)
        addresses_catch_up(address, size);
    CUresult result = is_as_kept && addresses_are_reused(address, size)
                          ? CUDA_SUCCESS
                          : DRIVER(cuMemSetAccess, address, size, access, count);
    FOR_EACH_MAPPING_IN (mapping, address, size) {
        if (!is_as_kept)
            stop_keeping(mapping->handle);
        else if (result == CUDA_SUCCESS)
            mapping->state = MAPPING_ACCESSIBLE;
        if (mapping->state == MAPPING_ACCESSIBLE && mapping->handle->page &&
            mapping->handle->can_be_kept)
            pages_let_move(mapping->handle->page, mapping->address, true);
    }
    return result;
}

CUresult handles_retain(CUmemGenericAllocationHandle *value, void *address)
{
    LOCK_IF(is_used);
    if (is_locked)
        addresses_catch_up((CUdeviceptr)address, 1);
    /* The caller gets the driver's own value, so what it does with that is not followed. */
    const struct mapping *mapping =
        is_locked ? addresses_mapping_in((CUdeviceptr)address, 1) : NULL;
    if (mapping && mapping->handle->class->key.has_aliases)
        share(mapping->handle);
    CUresult result = DRIVER(cuMemRetainAllocationHandle, value, address);
    struct handle *handle = is_locked && result == CUDA_SUCCESS ? find(*value) : NULL;
    if (!handle)
        return result;
    if (handle->release_is_withheld)
        DRIVER(cuMemRelease, handle->real);
    handle->release_is_withheld = false;
    handle->references++;
    return CUDA_SUCCESS;
}

CUresult handles_unmap(CUdeviceptr address, size_t size)
{
    LOCK_IF(is_used);
    if (!is_locked)
        return DRIVER(cuMemUnmap, address, size);
    FOR_EACH_MAPPING_IN (mapping, address, size)
        hold(mapping->handle);
    if (addresses_keep(address, size)) {
        for (CUdeviceptr at = address; at < address + size;) {
            const struct mapping *mapping = addresses_mapping_in(at, 1);
            at += mapping->size;
            end_if_unused(mapping->handle);
        }
        return CUDA_SUCCESS;
    }
    addresses_catch_up(address, size);
    CUresult result = DRIVER(cuMemUnmap, address, size);
    if (result == CUDA_SUCCESS)
        note_unmapped(address, size);
    return result;
}

CUresult handles_release(CUmemGenericAllocationHandle value)
{
    LOCK_IF(is_used);
    struct handle *handle = is_locked ? find(value) : NULL;
    if (handle && handle->release_is_withheld)
        return CUDA_ERROR_INVALID_VALUE;
    bool withholds = handle && (handle->can_be_kept || handle->page) && handle->references == 1;
    CUresult result =
        withholds ? CUDA_SUCCESS : DRIVER(cuMemRelease, handle ? handle->real : value);
    if (!handle || result != CUDA_SUCCESS)
        return result;
    handle->release_is_withheld = withholds;
    handle->references -= handle->references > 0;
    end_if_unused(handle);
    return CUDA_SUCCESS;
}

/* Other calls. */

void handles_catch_up(CUdeviceptr address, size_t size)
{
    LOCK_IF(is_used);
    if (is_locked)
        addresses_catch_up(address, size);
}

CUmemGenericAllocationHandle handles_share(CUmemGenericAllocationHandle value)
{
    LOCK_IF(is_used);
    struct handle *handle = is_locked ? find(value) : NULL;
    if (handle && !handle->is_cached)
        share(handle);
    return handle ? handle->real : value;
}

void handles_share_range(CUdeviceptr address, size_t size)
{
    LOCK_IF(is_used);
    if (!is_locked)
        return;
    addresses_catch_up(address, size);
    FOR_EACH_MAPPING_IN (mapping, address, size)
        share(mapping->handle);
}

bool handles_is_spilled(CUmemGenericAllocationHandle value)
{
    LOCK_IF(is_used);
    const struct handle *handle = is_locked ? find(value) : NULL;
    return handle && (is_spilled(handle) || is_paged_out(handle));
}

size_t handles_spilled_in(CUdeviceptr address, size_t size)
{
    size_t bytes = 0;
    LOCK_IF(is_used);
    if (!is_locked)
        return 0;
    FOR_EACH_MAPPING_IN (mapping, address, size)
        if (mapping->state != MAPPING_KEPT && is_spilled(mapping->handle))
            bytes += size_min(mapping->address + mapping->size, address + size) -
                     size_max(mapping->address, address);
    return bytes;
}

bool handles_may_be_on_host(CUdeviceptr address, struct spilled_mapping *found)
{
    LOCK_IF(is_used);
    const struct mapping *mapping = is_locked ? addresses_mapping_in(address, 1) : NULL;
    if (!mapping || mapping->state == MAPPING_KEPT ||
        !(is_spilled(mapping->handle) || mapping->handle->page))
        return false;
    *found = (struct spilled_mapping){mapping->address,
                                      (uint32_t)mapping->handle->class->device->ordinal};
    return true;
}
