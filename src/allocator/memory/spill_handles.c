#include "allocator/memory/spill_handles.h"

#include <stdlib.h>
#include <utlist.h>

#include "allocator/device/process.h"
#include "allocator/memory/release.h"
#include "driver/driver.h"
#include "driver/vmm.h"

struct host_handle {
    struct tree_node node;
    CUmemGenericAllocationHandle handle;
    size_t size;
    struct device *device;
    struct host_handle *next; /* in the cache */
};

static struct tree_key key_of(const struct tree_node *node)
{
    return (struct tree_key){((const struct host_handle *)node)->handle, 0};
}

#define BY_HANDLE ((struct tree_order){.key = key_of})

/* Each device's lock guards its own. */
static struct {
    struct tree all;
    struct host_handle *cached;
} handles[SETTINGS_MAX_DEVICES];

static atomic_bool any_made;

/* With its device locked, unless it is NULL. */
static struct host_handle *find_and_lock(CUmemGenericAllocationHandle handle)
{
    FOR_EACH_DEVICE (device) {
        device_lock(device);
        struct host_handle *found = (struct host_handle *)tree_ceiling(
            &handles[device->ordinal].all, BY_HANDLE, (struct tree_key){handle, 0});
        if (found && found->handle == handle)
            return found;
        device_unlock(device);
    }
    return NULL;
}

static void put_in_cache(uint64_t handle)
{
    struct host_handle *record = find_and_lock(handle);
    struct device *device = record->device;
    device->spill.in_handles -= record->size;
    device_count_unpooled(device, record->size, false);
    LL_PREPEND(handles[device->ordinal].cached, record);
    device_unlock(device);
}

static struct host_handle *create(struct device *device, size_t size)
{
    CUmemGenericAllocationHandle handle = 0;
    struct host_handle *made = malloc(sizeof *made);
    if (!made || vmm_create_on_host(&handle, size, device->ordinal) != CUDA_SUCCESS) {
        free(made);
        return NULL;
    }
    *made = (struct host_handle){.handle = handle, .size = size, .device = device};
    return made;
}

static struct host_handle *add_relock(struct device *device, size_t size)
{
    if (!usage_add_unpooled(&device->spilled, size))
        return NULL;
    device_unlock(device);
    struct host_handle *made = create(device, size);
    device_lock(device);
    if (made)
        tree_insert(&handles[device->ordinal].all, BY_HANDLE, &made->node);
    else
        usage_remove_unpooled(&device->spilled, size);
    return made;
}

static struct host_handle *take_relock(struct device *device, size_t size)
{
    struct host_handle *record;
    LL_FOREACH (handles[device->ordinal].cached, record)
        if (record->size == size)
            break;
    if (record)
        LL_DELETE(handles[device->ordinal].cached, record);
    else if (!(record = add_relock(device, size)) && handles_release_all_spilled_relock(device))
        record = add_relock(device, size);
    return record;
}

bool handles_take(struct device *device, CUmemGenericAllocationHandle *handle, size_t size)
{
    any_made = true;
    device_lock(device);
    const struct host_handle *record = take_relock(device, size);
    if (record) {
        device->spill.in_handles += size;
        device_count_unpooled(device, size, true);
        *handle = record->handle;
    }
    device_unlock(device);
    bool is_noted =
        record && charges_note_spilled((uint32_t)device->ordinal, *handle, size, put_in_cache);
    if (record && !is_noted)
        put_in_cache(*handle);
    return is_noted;
}

bool handles_has(CUmemGenericAllocationHandle handle)
{
    const struct host_handle *record =
        any_made && process_was_active() ? find_and_lock(handle) : NULL;
    if (record)
        device_unlock(record->device);
    return record;
}

size_t handles_mapped_in(CUdeviceptr address, size_t size, struct spilled_mapping *last)
{
    return any_made ? charges_spilled_in(address, size, last) : 0;
}

size_t handles_release_cache_relock(struct device *device)
{
    size_t bytes = 0;
    for (struct host_handle *record; (record = handles[device->ordinal].cached); free(record)) {
        LL_DELETE(handles[device->ordinal].cached, record);
        tree_remove(&handles[device->ordinal].all, BY_HANDLE, &record->node);
        device_unlock(device);
        DRIVER(cuMemRelease, record->handle);
        device_lock(device);
        usage_remove_unpooled(&device->spilled, record->size);
        bytes += record->size;
    }
    return bytes;
}

size_t handles_release_all_spilled_relock(struct device *device)
{
    size_t bytes = handles_release_cache_relock(device);
    return bytes + release_cache_relock(device, &device->spilled);
}
