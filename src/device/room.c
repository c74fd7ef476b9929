#include "device/room.h"

#include "device/async_free.h"
#include "device/process.h"
#include "device/release.h"
#include "driver/driver.h"

/* Programs size their batches by this, and on the bare driver the cache would be free. */
CUresult room_get_info(size_t *free_bytes, size_t *total)
{
    bool active = process_active();
    CUresult result = DRIVER(cuMemGetInfo_v2, free_bytes, total);
    struct context *context =
        active && result == CUDA_SUCCESS && free_bytes ? context_current() : NULL;
    if (!context)
        return result;
    struct device *device = context->device;
    device_lock(device);
    async_free_collect(context);
    /* Another thread may have cached a segment that it took after the driver's answer. */
    *free_bytes = size_min(*free_bytes + device->ledger.cached, device->capacity);
    device_unlock(device);
    return result;
}

static bool make_on(struct device *device)
{
    device_lock(device);
    bool worth_a_try = ledger_may_shrink(&device->ledger);
    if (worth_a_try) {
        release_finish_frees(device);
        release_cache(device);
    }
    device_unlock(device);
    return worth_a_try;
}

static bool make_in(const struct context *context)
{
    return context && make_on(context->device);
}

bool room_make_in_current_context(void)
{
    return process_active() && make_in(context_current());
}

bool room_make_for_stream(CUstream stream)
{
    return process_active() && make_in(context_of_stream(stream));
}

bool room_make_at(const CUmemLocation *location)
{
    if (!process_active() || location->type != CU_MEM_LOCATION_TYPE_DEVICE)
        return false;
    FOR_EACH_DEVICE (device)
        if (device->ordinal == location->id)
            return make_on(device);
    return false;
}
