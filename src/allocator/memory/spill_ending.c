#include "allocator/memory/spill_ending.h"

#include <stdlib.h>

#include "allocator/device/context.h"
#include "allocator/device/pause.h"
#include "allocator/device/process.h"
#include "allocator/handles/handles.h"
#include "allocator/memory/flush.h"
#include "profile/stacks/python_runtime.h"

/* How long the job must have fitted. It doubles with each flush that did not end the spilling. */
#define LEAST_FIT_TIME (500 * MILLISECOND)
#define MOST_FIT_TIME (32 * SECOND)
#define LEAST_GAIN SECOND /* without spilling, for a flush to have been worth it */

/* Each device's lock guards its own. */
static struct ending {
    uint64_t fit_time;
    uint64_t fitted_since;
    uint64_t flushed_at;
    size_t room; /* for tensors, on the card */
    size_t allocated;
    size_t reserved;

    uint64_t used_at;  /* when a tensor was last put in spilled memory */
    size_t in_spilled; /* bytes of tensors */
    size_t least_in_spilled;
    size_t flush_threshold; /* of those, to flush at */
    atomic_uint frameworks;
    bool is_due;
    atomic_bool is_called; /* the main thread has been asked to flush, or is at it */
    atomic_bool is_flushing;
} endings[SETTINGS_MAX_DEVICES];

static void restart_fit_time(struct ending *ending)
{
    ending->fitted_since = clock_now();
    ending->is_due = false;
    ending->least_in_spilled = SIZE_MAX;
}

void ending_note_spill(struct device *device, unsigned frameworks)
{
    struct ending *ending = &endings[device->ordinal];
    if (frameworks)
        python_runtime_guard_exit();
    device_lock(device);
    if (!ending->fit_time || (ending->flushed_at && clock_now() - ending->flushed_at >= LEAST_GAIN))
        ending->fit_time = LEAST_FIT_TIME;
    ending->flushed_at = 0;
    ending->frameworks |= frameworks;
    restart_fit_time(ending);
    device_unlock(device);
}

/* A flush that could not be made puts the next one off only where `counts_anyway`. */
static void flush(struct device *device, uint64_t timeout, bool counts_anyway)
{
    struct ending *ending = &endings[device->ordinal];
    ending->is_flushing = true;
    bool is_done = flush_frameworks(device, ending->frameworks, timeout);
    ending->is_flushing = false;
    if (!is_done && !counts_anyway)
        return;
    device_lock(device);
    ending->fit_time = size_min(2 * ending->fit_time, MOST_FIT_TIME);
    ending->flushed_at = device->ledger.spilled.live == 0 ? clock_now() : 0;
    restart_fit_time(ending);
    device_unlock(device);
}

static bool should_flush(const struct ending *ending)
{
    return ending->is_due && ending->in_spilled <= ending->flush_threshold;
}

/* Python calls it as it would a signal's handler, so the program allocates nothing meanwhile. */
static int flush_on_main_thread(void *argument)
{
    struct device *device = argument;
    struct ending *ending = &endings[device->ordinal];
    const struct python_api *python = process_exits_active() ? python_runtime_begin_calls() : NULL;
    if (!python)
        return 0;
    void *thread_state = python->PyEval_SaveThread();
    device_lock(device);
    bool is_wanted = should_flush(ending);
    uint64_t timeout = FLUSH_TIMEOUT + ending->fit_time;
    device_unlock(device);
    if (is_wanted)
        flush(device, timeout, true);
    ending->is_called = false;
    python->PyEval_RestoreThread(thread_state);
    python_runtime_end_calls();
    return 0;
}

static void call_main_thread(struct device *device)
{
    struct ending *ending = &endings[device->ordinal];
    if (atomic_exchange(&ending->is_called, true))
        return;
    const struct python_api *python = python_runtime_begin_calls();
    if (!python || python->Py_AddPendingCall(flush_on_main_thread, device) != 0)
        ending->is_called = false;
    if (python)
        python_runtime_end_calls();
}

static bool is_in_spilled_segment(struct device *device, uint64_t address)
{
    for (struct context *context = device->contexts; context; context = context->next)
        FOR_EACH_HEAP (heap, context)
            if (heap_is_spilled(heap) && pool_segment_around(&heap->pool, address))
                return true;
    return false;
}

SLOW_PATH void ending_note_tensor(struct device *device, const struct tensor_change *change)
{
    struct ending *ending = &endings[device->ordinal];
    bool is_free = change->size < 0;
    if (!(ending->frameworks & (1U << FRAMEWORK_PYTORCH)))
        return;
    size_t size = (size_t)llabs(change->size);
    size_t part = handles_spilled_in(change->address, size);
    device_lock(device);
    part += is_in_spilled_segment(device, change->address) ? size : 0;
    ending->in_spilled = is_free ? size_left(ending->in_spilled, part) : ending->in_spilled + part;
    ending->least_in_spilled = size_min(ending->least_in_spilled, ending->in_spilled);
    if (!is_free && part > 0)
        ending->used_at = clock_now();
    ending->allocated = change->allocated;
    ending->reserved = change->reserved;
    if (ending->allocated > ending->room)
        restart_fit_time(ending);
    bool calls = is_free && part > 0 && should_flush(ending);
    device_unlock(device);
    if (calls)
        call_main_thread(device);
}

static size_t room_for_tensors(const struct device *device, const struct ending *ending)
{
    const struct usage *usage = &device->ledger.card;
    size_t unused = size_min(size_left(device->capacity, device->ledger.measured.used_on_card),
                             usage_left_under_limit(usage));
    return size_left(ending->reserved, device->ledger.spilled.live) + usage->cached + unused;
}

/* A busy device does not put the next flush off: the main thread may be about to end its step. */
static void flush_in_background(struct device *device, bool is_overdue)
{
    bool is_idle = !pause_would_wait();
    device_lock(device);
    const struct ending *ending = &endings[device->ordinal];
    bool is_wanted = ending->is_due && !ending->is_flushing && (is_idle || is_overdue);
    device_unlock(device);
    if (is_wanted)
        flush(device, SECOND, is_idle);
}

/*
 * The best time to flush is when no tensor is in host memory. If that does not come, the lowest
 * level seen will do, and after a further delay any level.
 */
void ending_tend(struct device *device)
{
    struct ending *ending = &endings[device->ordinal];
    device_lock(device);
    uint64_t wait = 2 * SECOND + ending->fit_time;
    ending->room = room_for_tensors(device, ending);
    if (ending->allocated > ending->room)
        restart_fit_time(ending);
    uint64_t fitted_for = clock_now() - ending->fitted_since;
    ending->is_due = ending->frameworks && fitted_for >= ending->fit_time;
    ending->flush_threshold = fitted_for < ending->fit_time + wait ? 0 : ending->least_in_spilled;
    bool is_overdue = ending->is_due && fitted_for >= ending->fit_time + 2 * wait;
    /* A job that still uses that memory may be in mid-step now, so its next free calls instead. */
    bool is_in_use = clock_now() - ending->used_at < ending->fit_time;
    bool is_wanted = should_flush(ending);
    device_unlock(device);
    if (is_overdue || (is_wanted && ending->is_called))
        flush_in_background(device, is_overdue);
    else if (is_wanted && !is_in_use)
        call_main_thread(device);
}

void ending_stop(struct device *device)
{
    struct ending *ending = &endings[device->ordinal];
    ASSERT_LOCKED(&device->lock);
    ending->frameworks = 0;
    ending->fit_time = ending->allocated = ending->in_spilled = 0;
    ending->is_due = false;
}
