#include "device/device.h"

#include <stdlib.h>
#include <utlist.h>

#include "base/clock.h"
#include "device/process.h"
#include "driver/driver.h"
#include "pool/check.h"

static struct device *_Atomic devices[SETTINGS_MAX_DEVICES];
static _Atomic uint64_t open_ordinals;

_Static_assert(SETTINGS_MAX_DEVICES == 64, "a set of ordinals is one 64-bit word");

static size_t wanted_limit(const struct device *device)
{
    struct amount limit = process_settings()->limit.of[device->ordinal];
    return settings_bytes(limit, device->capacity, SIZE_UNLIMITED);
}

static bool limit_is_above_card(const struct device *device)
{
    return wanted_limit(device) != SIZE_UNLIMITED && wanted_limit(device) > device->capacity;
}

static struct policy policy_for(const struct device *device)
{
    const struct settings *settings = process_settings();
    int ordinal = device->ordinal;
    size_t limit = limit_is_above_card(device) ? device->capacity : wanted_limit(device);
    size_t whole = size_min(limit, device->capacity);
    return (struct policy){
        .limit = limit,
        .initial = settings_bytes(settings->initial.of[ordinal], whole, 0),
        .grow = settings_bytes(settings->grow.of[ordinal], whole, 0),
        .max_cached = settings_bytes(settings->max_cached.of[ordinal], whole, POLICY_AUTO_CACHE),
        .max_stranded = settings_bytes(settings->max_stranded.of[ordinal], whole, SIZE_UNLIMITED),
        .retry_rate = settings->retry_rate,
        .retry_count = settings->retry_count,
        .observe = settings->mode == MODE_OBSERVE,
    };
}

static struct device *create(CUdevice ordinal)
{
    struct device *device = calloc(1, sizeof *device);
    if (!device || DRIVER(cuDeviceTotalMem_v2, &device->capacity, ordinal) != CUDA_SUCCESS) {
        free(device);
        return NULL;
    }
    device->ordinal = ordinal;
    DRIVER(cuDeviceGetName, device->name, (int)sizeof device->name - 1, ordinal);
    pthread_mutex_init(&device->lock, NULL);
    ledger_init(&device->ledger, policy_for(device));
    return device;
}

struct device *device_open(CUdevice ordinal)
{
    if (ordinal < 0 || ordinal >= SETTINGS_MAX_DEVICES)
        return NULL;
    if (!devices[ordinal]) {
        process_note_driver_in_use();
        struct device *created = create(ordinal);
        struct device *none = NULL;
        if (!created)
            return NULL;
        if (!atomic_compare_exchange_strong(&devices[ordinal], &none, created))
            free(created);
        else if (limit_is_above_card(created))
            MESSAGE("GPUPOOL_LIMIT is %s, more than device %d has; using its %s",
                    SIZE_TEXT(wanted_limit(created)), ordinal, SIZE_TEXT(created->capacity));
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

void device_unlock(struct device *device)
{
    const char *problem = CHECK_INVARIANTS ? check_ledger(&device->ledger) : NULL;
    pthread_mutex_unlock(&device->lock);
    if (problem) {
        MESSAGE("broken invariant on device %d: %s", device->ordinal, problem);
        abort(); /* only in builds made for testing */
    }
}

void device_pause(struct device *device)
{
    device_unlock(device);
    clock_sleep(50 * MICROSECOND);
    device_lock(device);
}

void device_start_errand(struct device *device, struct errand *errand)
{
    errand->ticket = ++device->tickets_given;
    errand->thread = pthread_self();
    DL_APPEND(device->errands, errand);
    device_unlock(device);
}

void device_finish_errand(struct device *device, struct errand *errand)
{
    device_lock(device);
    DL_DELETE(device->errands, errand);
}

/* Our own errand can be on the list, where a tool's callback allocates from inside a free. */
static bool others_are_out(const struct device *device, uint64_t last_ticket)
{
    const struct errand *errand;
    DL_FOREACH (device->errands, errand)
        if (!pthread_equal(errand->thread, pthread_self()))
            return errand->ticket <= last_ticket;
    return false;
}

void device_await_errands(struct device *device)
{
    uint64_t last_ticket = device->tickets_given;
    while (others_are_out(device, last_ticket))
        device_pause(device);
}
