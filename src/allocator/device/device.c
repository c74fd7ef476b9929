#include "allocator/device/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "allocator/device/process.h"
#include "base/clock.h"
#include "driver/driver.h"
#include "host/host_room.h"
#include "pool/check.h"
#include "pool/policy.h"

static struct device *_Atomic devices[SETTINGS_MAX_DEVICES];
static _Atomic uint64_t open_ordinals;

_Static_assert(SETTINGS_MAX_DEVICES == 64, "a set of ordinals is one 64-bit word");

static void format_uuid(struct device *device)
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
    int is_integrated = 0;
    DRIVER(cuDeviceGetName, device->name, (int)sizeof device->name - 1, device->ordinal);
    DRIVER(cuDeviceGetUuid_v2, &uuid, device->ordinal);
    DRIVER(cuDeviceGetAttribute, &texture_alignment, CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT,
           device->ordinal);
    DRIVER(cuDeviceGetAttribute, &is_integrated, CU_DEVICE_ATTRIBUTE_INTEGRATED, device->ordinal);
    device->is_integrated = is_integrated;
    memcpy(device->card.uuid, uuid.bytes, sizeof device->card.uuid);
    format_uuid(device);
    device->pitch_unit = (size_t)texture_alignment;
}

struct device *device_create(CUdevice ordinal)
{
    /* Nobody reads this. It spares each unlock a test for whether there is anywhere to write. */
    static struct shared_cache unpublished;
    struct device *device = calloc(1, sizeof *device);
    if (!device || DRIVER(cuDeviceTotalMem_v2, &device->capacity, ordinal) != CUDA_SUCCESS) {
        free(device);
        return NULL;
    }
    device->ordinal = ordinal;
    device->shared = &unpublished;
    describe(device);
    device->lock.rank = LOCK_DEVICE;
    struct policy policy = policy_for_device(process_settings(), ordinal, device->capacity);
    if (device->is_integrated && policy.spill > 0) {
        MESSAGE_ONCE("GPUPOOL_SPILL does nothing on device %d, whose memory is the host's already",
                     ordinal);
        policy.spill = 0;
    }
    usage_init(&device->ledger.card, policy);
    usage_init(&device->ledger.pinned,
               policy_for_pinned(process_settings(), size_of_host_memory()));
    usage_init(&device->ledger.spilled, policy_for_spilled(&policy));
    if (!pool_init(&device->handles, &device->ledger.card) ||
        (policy.spill > 0 && !pool_init(&device->spilled_handles, &device->ledger.spilled))) {
        device_discard(device);
        return NULL;
    }
    device->handles.is_of_handles = device->spilled_handles.is_of_handles = true;
    return device;
}

bool device_publish(struct device *created)
{
    struct device *none = NULL;
    bool is_first = atomic_compare_exchange_strong(&devices[created->ordinal], &none, created);
    open_ordinals |= (uint64_t)1 << created->ordinal;
    return is_first;
}

void device_discard(struct device *unpublished)
{
    if (unpublished->handles.usage)
        pool_destroy(&unpublished->handles);
    if (unpublished->spilled_handles.usage)
        pool_destroy(&unpublished->spilled_handles);
    free(unpublished);
}

struct device *device_at(int ordinal)
{
    bool is_open = ordinal >= 0 && ordinal < SETTINGS_MAX_DEVICES && open_ordinals >> ordinal & 1;
    return is_open ? devices[ordinal] : NULL;
}

struct device *device_from(int ordinal)
{
    uint64_t rest = ordinal < SETTINGS_MAX_DEVICES ? open_ordinals >> ordinal : 0;
    return rest ? devices[ordinal + __builtin_ctzll(rest)] : NULL;
}

/* The driver counts the page cache as used, though the host gives it up on demand. */
struct card_use device_measure_card(const struct device *device)
{
    size_t used = driver_used_on_card();
    if (!device->is_integrated || used == 0)
        return (struct card_use){.used = used};
    size_t page_cache = size_left(host_room_available(""), size_left(device->capacity, used));
    page_cache = size_min(page_cache, used - 1);
    return (struct card_use){used - page_cache, page_cache};
}

void device_lock(struct device *device)
{
    spin_lock_take(&device->lock);
}

static const char *check(const struct device *device)
{
    const char *problem = check_usage(&device->ledger.card);
    problem = problem ? problem : check_usage(&device->ledger.pinned);
    return problem ? problem : check_usage(&device->ledger.spilled);
}

void device_unlock(struct device *device)
{
    const struct usage *usage = &device->ledger.card;
    const char *problem = CHECK_INVARIANTS ? check(device) : NULL;
    atomic_store_explicit(&device->pinned_cached, device->ledger.pinned.cached,
                          memory_order_relaxed);
    size_t to_give = usage->cached + usage->cached_by_driver;
    /* At most `at_risk` of the deferred bytes can end up stranded, so the rest can be offered. */
    if (UNLIKELY(device->deferred_in_large_segments > 0))
        to_give += size_left(device->deferred_in_large_segments, usage->at_risk);
    shared_cache_update(device->shared, to_give,
                        usage->pending + usage->releasing + usage->retention);
    spin_lock_release(&device->lock);
    if (problem) {
        MESSAGE("broken invariant on device %d: %s", device->ordinal, problem);
        abort(); /* only in builds made for testing */
    }
}

void device_share_pinned_cap(struct device *device)
{
    size_t elsewhere = 0;
    ASSERT_LOCKED(&device->lock);
    FOR_EACH_DEVICE (other)
        elsewhere += other == device ? 0 : other->pinned_cached;
    device->ledger.pinned.restrictions.cached_elsewhere = elsewhere;
}

SLOW_PATH void device_pause_relock(struct device *device)
{
    device_unlock(device);
    clock_sleep(50 * MICROSECOND);
    device_lock(device);
}

void device_unlock_inflight(struct device *device, struct inflight *inflight)
{
    inflight->ticket = ++device->tickets_given;
    inflight->thread = pthread_self();
    inflight->link = &device->inflight;
    inflight->next = device->inflight;
    if (inflight->next)
        inflight->next->link = &inflight->next;
    device->inflight = inflight;
    device_unlock(device);
}

void device_lock_inflight(struct device *device, struct inflight *inflight)
{
    device_lock(device);
    *inflight->link = inflight->next;
    if (inflight->next)
        inflight->next->link = inflight->link;
}

/* Our own call can be on the list, where a tool's callback allocates from inside a free. */
static bool others_are_in_flight(const struct device *device, uint64_t last_ticket)
{
    const struct inflight *inflight;
    LL_FOREACH (device->inflight, inflight)
        if (inflight->ticket <= last_ticket && !pthread_equal(inflight->thread, pthread_self()))
            return true;
    return false;
}

void device_await_inflight_relock(struct device *device)
{
    ASSERT_LOCKED(&device->lock);
    uint64_t last_ticket = device->tickets_given;
    while (others_are_in_flight(device, last_ticket))
        device_pause_relock(device);
}
