#include "allocator/device/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "allocator/device/events.h"
#include "allocator/device/process.h"
#include "allocator/reclaim/background.h"
#include "base/clock.h"
#include "driver/driver.h"
#include "pool/check.h"
#include "pool/policy.h"

static struct device *_Atomic devices[SETTINGS_MAX_DEVICES];
static _Atomic uint64_t open_ordinals;

_Static_assert(SETTINGS_MAX_DEVICES == 64, "a set of ordinals is one 64-bit word");

static void warn_of_limit_above_card(const struct device *device)
{
    size_t wanted = policy_wanted_limit(process_settings(), device->ordinal, device->capacity);
    if (wanted != device->usage.policy.limit)
        MESSAGE("GPUPOOL_LIMIT is %s, more than device %d has; using its %s", SIZE_TEXT(wanted),
                device->ordinal, SIZE_TEXT(device->capacity));
}

static void spell_uuid(struct device *device)
{
    char *end = stpcpy(device->uuid, "GPU");
    for (size_t i = 0; i < sizeof device->card.uuid; i++) {
        bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        end += sprintf(end, "%s%02x", starts_group ? "-" : "", (unsigned char)device->card.uuid[i]);
    }
}

static void describe(struct device *device)
{
    CUuuid uuid = {0};
    int texture_alignment = 0;
    DRIVER(cuDeviceGetName, device->name, (int)sizeof device->name - 1, device->ordinal);
    DRIVER(cuDeviceGetUuid_v2, &uuid, device->ordinal);
    DRIVER(cuDeviceGetAttribute, &texture_alignment, CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT,
           device->ordinal);
    memcpy(device->card.uuid, uuid.bytes, sizeof device->card.uuid);
    spell_uuid(device);
    device->pitch_unit = (size_t)texture_alignment;
}

static struct device *create(CUdevice ordinal)
{
    struct device *device = calloc(1, sizeof *device);
    if (!device || DRIVER(cuDeviceTotalMem_v2, &device->capacity, ordinal) != CUDA_SUCCESS) {
        free(device);
        return NULL;
    }
    device->ordinal = ordinal;
    describe(device);
    /* It is held so briefly that spinning beats a sleep in the kernel. */
    device->lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
    usage_init(&device->usage, policy_for_device(process_settings(), ordinal, device->capacity));
    usage_init(&device->pinned, policy_for_pinned(process_settings(), size_of_host_memory()));
    device->pinned_cap = device->pinned.policy.max_cached;
    return device;
}

/* Under its lock, so that the log has the device before anything that happens on it. */
static void publish(struct device *created)
{
    struct device *none = NULL;
    events_start();
    device_lock(created);
    bool is_first = atomic_compare_exchange_strong(&devices[created->ordinal], &none, created);
    if (is_first)
        events_device(created);
    device_unlock(created);
    if (!is_first) {
        free(created);
        return;
    }
    warn_of_limit_above_card(created);
    if (process_logs())
        background_start();
}

struct device *device_open(CUdevice ordinal)
{
    if (ordinal < 0 || ordinal >= SETTINGS_MAX_DEVICES)
        return NULL;
    if (!devices[ordinal]) {
        process_note_driver_in_use();
        struct device *created = create(ordinal);
        if (!created)
            return NULL;
        publish(created);
    }
    open_ordinals |= (uint64_t)1 << ordinal;
    return devices[ordinal];
}

struct device *device_from(int ordinal)
{
    uint64_t rest = ordinal < SETTINGS_MAX_DEVICES ? open_ordinals >> ordinal : 0;
    return rest ? devices[ordinal + __builtin_ctzll(rest)] : NULL;
}

void device_lock(struct device *device)
{
    pthread_mutex_lock(&device->lock);
}

static const char *check(const struct device *device)
{
    const char *problem = check_usage(&device->usage);
    return problem ? problem : check_usage(&device->pinned);
}

void device_unlock(struct device *device)
{
    const struct usage *usage = &device->usage;
    const char *problem = CHECK_INVARIANTS ? check(device) : NULL;
    atomic_store_explicit(&device->pinned_cached, device->pinned.cached, memory_order_relaxed);
    /* However deferred blocks turn out, no more of them than the risk can be stranded. */
    size_t to_give = usage->cached + size_left(device->deferred_in_large_segments, usage->at_risk);
    if (device->shared)
        shared_cache_update(device->shared, to_give, usage->pending + usage->releasing);
    pthread_mutex_unlock(&device->lock);
    if (problem) {
        MESSAGE("broken invariant on device %d: %s", device->ordinal, problem);
        abort(); /* only in builds made for testing */
    }
}

void device_share_pinned_cap(struct device *device)
{
    size_t elsewhere = 0;
    FOR_EACH_DEVICE (other)
        elsewhere += other == device ? 0 : other->pinned_cached;
    device->pinned.policy.max_cached = size_left(device->pinned_cap, elsewhere);
}

void device_pause(struct device *device)
{
    device_unlock(device);
    clock_sleep(50 * MICROSECOND);
    device_lock(device);
}

void device_unlock_inflight(struct device *device, struct inflight *inflight)
{
    inflight->ticket = ++device->tickets_given;
    inflight->thread = pthread_self();
    DL_APPEND(device->inflight, inflight);
    device_unlock(device);
}

void device_lock_inflight(struct device *device, struct inflight *inflight)
{
    device_lock(device);
    DL_DELETE(device->inflight, inflight);
}

/* Our own errand can be on the list, where a tool's callback allocates from inside a free. */
static bool others_are_out(const struct device *device, uint64_t last_ticket)
{
    const struct inflight *inflight;
    DL_FOREACH (device->inflight, inflight)
        if (!pthread_equal(inflight->thread, pthread_self()))
            return inflight->ticket <= last_ticket;
    return false;
}

void device_await_inflight(struct device *device)
{
    uint64_t last_ticket = device->tickets_given;
    while (others_are_out(device, last_ticket))
        device_pause(device);
}
