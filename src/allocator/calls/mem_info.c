#include "allocator/calls/mem_info.h"

#include "allocator/device/process.h"
#include "allocator/lookup/current.h"
#include "allocator/memory/idle.h"
#include "allocator/reuse/async_free.h"
#include "allocator/reuse/deferred.h"
#include "allocator/unpooled/retention.h"
#include "allocator/unpooled/stream_pools.h"
#include "base/clock.h"
#include "driver/driver.h"
#include "pool/policy.h"

/* On the bare driver every cache would be free, and each is given up on demand. */
static size_t free_for_program(const struct context *context, size_t free_elsewhere)
{
    const struct device *device = context->device;
    const struct usage *usage = &device->ledger.card;
    size_t cached = usage->cached + usage->cached_by_driver + usage->spare;
    size_t in_use = size_left(usage_charged(usage), cached);
    /* Another thread may have cached a segment that it took after the driver's answer. */
    size_t on_card = size_min(free_elsewhere + cached, device->capacity);
    size_t under_limit = size_round_down(size_left(usage->policy.limit, in_use), BLOCK_ALIGNMENT);
    return size_max(size_min(on_card, under_limit), pool_initial_free(&context->heap.pool));
}

/* Bytes that an idle release takes between the driver's answer and ours would be in neither. */
static CUresult ask_between_releases(struct device *device, size_t *free_bytes, size_t *total)
{
    uint64_t deadline = clock_now() + IDLE_RELEASE_TIMEOUT;
    for (;;) {
        uint64_t ended_before = device->idle_releases_ended;
        device_unlock(device);
        retention_measure(device);
        CUresult result = DRIVER(cuMemGetInfo_v2, free_bytes, total);
        if (result == CUDA_SUCCESS && free_bytes)
            *free_bytes += neighbours_cached(shared_folder().path, device->card, *free_bytes);
        device_lock(device);
        if (device->idle_releases_begun == ended_before || clock_now() > deadline)
            return result;
        device_pause_relock(device);
    }
}

/* On the bare driver a block is free once its free has returned. */
static void settle_freed_blocks(struct device *device)
{
    for (struct context *context = device->contexts; context; context = context->next) {
        async_free_collect_all_relock(context);
        if (!deferred_settle_relock(context, SETTLE_BY_ORDERING))
            deferred_settle_relock(context, SETTLE_BY_WAITING);
    }
}

CUresult mem_info_get(size_t *free_bytes, size_t *total)
{
    struct context *context = process_active() ? context_current() : NULL;
    if (!context)
        return DRIVER(cuMemGetInfo_v2, free_bytes, total);
    struct device *device = context->device;
    stream_pools_measure(device, false);
    device_lock(device);
    settle_freed_blocks(device);
    CUresult result = ask_between_releases(device, free_bytes, total);
    if (result == CUDA_SUCCESS && free_bytes)
        *free_bytes = free_for_program(context, *free_bytes);
    if (result == CUDA_SUCCESS && total)
        *total = size_min(*total, device->ledger.card.policy.limit);
    device_unlock(device);
    return result;
}

CUresult mem_info_get_total(size_t *total, CUdevice ordinal)
{
    bool limited = process_has_limit();
    CUresult result = DRIVER(cuDeviceTotalMem_v2, total, ordinal);
    /* Without opening the device, which would give a launcher a log of its own. */
    if (limited && result == CUDA_SUCCESS && ordinal < SETTINGS_MAX_DEVICES)
        *total = size_min(*total, policy_wanted_limit(process_settings(), ordinal, *total));
    return result;
}
