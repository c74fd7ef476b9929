/* A device's figures, and the trimming of its cache. Neither makes a context. */
#include <string.h>

#include "allocator/device/process.h"
#include "allocator/reclaim/release.h"
#include "api/devices.h"

/* NULL where the pool has not met it. */
static struct device *device_if_open(int ordinal)
{
    return process_active() ? device_at(ordinal) : NULL;
}

static gpupool_statistics statistics_of(struct device *device)
{
    const struct usage *usage = &device->usage;
    device_lock(device);
    gpupool_statistics statistics = {.live = usage->live,
                                     .held = usage->held,
                                     .pending = usage->pending,
                                     .cached = usage->cached,
                                     .stranded = usage_stranded(usage),
                                     .peak_live = usage->peak_live,
                                     .peak_held = usage->peak_held,
                                     .allocations = usage->counters.allocations,
                                     .hits = usage->counters.hits,
                                     .frees = usage->counters.frees,
                                     .retries = usage->counters.retries,
                                     .failures = usage->counters.failures,
                                     .pinned_live = device->pinned.live,
                                     .pinned_held = device->pinned.held,
                                     .pinned_cached = device->pinned.cached,
                                     .staged_copies = device->staged_copies,
                                     .staged_bytes = device->staged_bytes};
    device_unlock(device);
    return statistics;
}

gpupool_status gpupool_stats(int device, gpupool_statistics *statistics, size_t size)
{
    REQUIRE(statistics, "statistics is null");
    memset(statistics, 0, size);
    TRY(devices_check(device));
    struct device *open = device_if_open(device);
    gpupool_statistics known = open ? statistics_of(open) : (gpupool_statistics){0};
    memcpy(statistics, &known, size_min(size, sizeof known));
    return GPUPOOL_OK;
}

static size_t trim(struct device *device)
{
    device_lock(device);
    release_finish_frees_relock(device);
    size_t released = release_cache_relock(device, &device->usage);
    released += release_cache_relock(device, &device->pinned);
    device_unlock(device);
    return released;
}

gpupool_status gpupool_trim(int device, size_t *released_bytes)
{
    gpupool_status status = devices_check(device);
    struct device *open = status == GPUPOOL_OK ? device_if_open(device) : NULL;
    size_t released = open ? trim(open) : 0;
    if (released_bytes)
        *released_bytes = released;
    return status;
}
