#include "allocator/paging/kernel_time.h"

#include <stdlib.h>

#include "allocator/device/capture.h"
#include "base/clock.h"
#include "driver/driver.h"

enum {
    MOST_UNDER_WAY = 128
};

/* Launches that find it busy or full are not timed, and count as long as the others' mean. */
static struct timer {
    atomic_bool is_busy;
    _Atomic uint64_t launches;
    unsigned long long context_id; /* of the events */
    CUevent (*events)[2];
    uint64_t begun;
    uint64_t collected;
    uint64_t timed;
    double milliseconds;
} timers[SETTINGS_MAX_DEVICES];

static bool collect(struct timer *timer)
{
    for (; timer->collected < timer->begun; timer->collected++) {
        const CUevent *pair = timer->events[timer->collected % MOST_UNDER_WAY];
        float milliseconds = 0;
        CUresult result = DRIVER(cuEventElapsedTime, &milliseconds, pair[0], pair[1]);
        if (result == CUDA_ERROR_NOT_READY)
            break;
        timer->timed += result == CUDA_SUCCESS;
        timer->milliseconds += milliseconds;
    }
    return timer->begun - timer->collected < MOST_UNDER_WAY;
}

/* The events go with their context. Only then is another context's launch timed. */
static bool adopt_current_context(struct device *device, struct timer *timer)
{
    unsigned long long id = 0;
    if (DRIVER(cuCtxGetId, NULL, &id) != CUDA_SUCCESS)
        return false;
    device_lock(device);
    bool can_change =
        context_find(device, id) && !(timer->context_id && context_find(device, timer->context_id));
    device_unlock(device);
    if (can_change) {
        free((void *)timer->events);
        timer->events = calloc(MOST_UNDER_WAY, sizeof *timer->events);
        timer->context_id = id;
        timer->collected = timer->begun;
    }
    return timer->context_id == id && timer->events;
}

static bool record(struct timer *timer, size_t side, CUstream stream)
{
    CUevent *event = &timer->events[timer->begun % MOST_UNDER_WAY][side];
    return (*event || DRIVER(cuEventCreate, event, 0) == CUDA_SUCCESS) &&
           DRIVER(cuEventRecord, *event, stream) == CUDA_SUCCESS;
}

bool kernel_time_begin(struct device *device, CUstream stream)
{
    struct timer *timer = &timers[device->ordinal];
    if (capture_any_open())
        return false;
    timer->launches++;
    if (atomic_exchange(&timer->is_busy, true))
        return false;
    bool has_begun = adopt_current_context(device, timer) &&
                     IN_RELAXED_MODE(collect(timer) && record(timer, 0, stream));
    timer->is_busy = has_begun;
    return has_begun;
}

void kernel_time_end(struct device *device, CUstream stream)
{
    struct timer *timer = &timers[device->ordinal];
    timer->begun += IN_RELAXED_MODE(record(timer, 1, stream));
    timer->is_busy = false;
}

void kernel_time_collect(struct device *device)
{
    struct timer *timer = &timers[device->ordinal];
    if (timer->launches == 0 || atomic_exchange(&timer->is_busy, true))
        return;
    device_lock(device);
    struct context *context = context_find(device, timer->context_id);
    if (context && !context_is_closing(context) && context_hold_relock(context)) {
        device_unlock(device);
        IN_RELAXED_MODE(collect(timer));
        device_lock(device);
        context_drop(context);
    }
    if (timer->timed > 0)
        device->ledger.history.time_using_host =
            (uint64_t)(timer->milliseconds * MILLISECOND / (double)timer->timed *
                       (double)timer->launches);
    device_unlock(device);
    timer->is_busy = false;
}
