#include "allocator/lookup/open.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "allocator/device/events.h"
#include "allocator/device/process.h"
#include "allocator/memory/background.h"
#include "allocator/unpooled/cupti_listener.h"
#include "base/thread.h"
#include "driver/driver.h"
#include "driver/libc_dlsym.h"
#include "pool/policy.h"
#include "profile/live/live.h"
#include "profile/log/file_list.h"
#include "profile/stacks/python_runtime.h"
#include "profile/stacks/stack.h"

static void start_profiling(void)
{
    int version = 0;
    process_note_driver_in_use();
    file_list_note_cuda();
    if (process_settings()->cupti && DRIVER(cuDriverGetVersion, &version) == CUDA_SUCCESS)
        subscriber_start(version, cupti_listener,
                         process_settings()->log_copies && !process_settings()->log_is_summary);
}

void open_profiling(void)
{
    static atomic_flag prepared = ATOMIC_FLAG_INIT;
    if (process_logs() && !atomic_flag_test_and_set(&prepared))
        thread_call_with_stack(start_profiling);
}

/* Not before the first device: a process that only counts them, as launchers do, gets no file. */
static void start_log(void)
{
    static atomic_flag started = ATOMIC_FLAG_INIT;
    open_profiling();
    stack_start(process_settings()->stacks);
    writer_start(process_settings());
    if (queue_is_open())
        watch_set |= WATCH_LOG;
    if (process_settings()->cupti)
        subscriber_announce();
    else if (!atomic_flag_test_and_set(&started))
        queue_add(&(struct event){.type = EVENT_CUPTI, .state = STATE_OFF}, 0);
}

/* Frameworks and their libraries are told apart there. Other programs would only pay for it. */
static bool has_frameworks(void)
{
    if (python_runtime_look_in_process(false))
        return true;
    void *pytorch = libc_dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    if (pytorch)
        dlclose(pytorch);
    dlerror();
    return pytorch;
}

static void watch_live_memory(const struct device *device)
{
    const struct settings *settings = process_settings();
    if (!has_frameworks() && !queue_wants(EVENT_SITE))
        return;
    live_open((uint32_t)device->ordinal, device_whole(device));
    call_find_lines(settings->tensors);
    watch_set |= WATCH_LIVE | (settings->tensors ? WATCH_TENSORS : 0);
}

static void warn_of_limit_above_card(const struct device *device)
{
    size_t wanted = policy_wanted_limit(process_settings(), device->ordinal, device->capacity);
    if (wanted != device->ledger.card.policy.limit)
        MESSAGE("GPUPOOL_LIMIT is %s, more than device %d has; using its %s", SIZE_TEXT(wanted),
                device->ordinal, SIZE_TEXT(device->capacity));
}

/* Under its lock, so that the log has the device before anything that happens on it. */
static bool publish(struct device *created)
{
    device_lock(created);
    bool is_first = device_publish(created);
    if (is_first)
        events_device(created);
    device_unlock(created);
    return is_first;
}

struct device *open_device(CUdevice ordinal)
{
    if (ordinal < 0 || ordinal >= SETTINGS_MAX_DEVICES)
        return NULL;
    struct device *device = device_at(ordinal);
    if (device)
        return device;
    process_note_driver_in_use();
    if (!(device = device_create(ordinal)))
        return NULL;
    if (process_logs())
        thread_call_with_stack(start_log);
    watch_live_memory(device);
    if (device->ledger.card.policy.spill > 0)
        watch_set |= WATCH_SPILLING;
    /* The call under way may be an allocation: cuMemCreate needs no context. */
    call_note_stack();
    if (!publish(device)) {
        device_discard(device);
        return device_at(ordinal);
    }
    warn_of_limit_above_card(device);
    background_start();
    return device;
}
