#include "allocator/memory/spill_ending.h"

#include <stdlib.h>

#include "allocator/device/context.h"
#include "allocator/device/pause.h"
#include "allocator/device/process.h"
#include "allocator/memory/flush.h"
#include "allocator/memory/spill_handles.h"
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
    bool is_called; /* the main thread has been asked to flush, or is at it */
    bool is_flushing;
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

static bool flush_relock(struct device *device, uint64_t timeout)
{
    struct ending *ending = &endings[device->ordinal];
    ending->is_flushing = true;
    device_unlock(device);
    bool is_done = flush_frameworks(device, ending->frameworks, timeout);
    device_lock(device);
    ending->is_flushing = false;
    return is_done;
}

static void put_off_next_flush(const struct device *device)
{
    struct ending *ending = &endings[device->ordinal];
    ending->fit_time = size_min(2 * ending->fit_time, MOST_FIT_TIME);
    ending->flushed_at = device_spilled(device) == 0 ? clock_now() : 0;
    restart_fit_time(ending);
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
    if (should_flush(ending)) {
        flush_relock(device, FLUSH_TIMEOUT + ending->fit_time);
        put_off_next_flush(device);
    }
    ending->is_called = false;
    device_unlock(device);
    python->PyEval_RestoreThread(thread_state);
    python_runtime_end_calls();
    return 0;
}

static void call_main_thread_relock(struct device *device)
{
    struct ending *ending = &endings[device->ordinal];
    if (ending->is_called)
        return;
    ending->is_called = true;
    device_unlock(device);
    const struct python_api *python = python_runtime_begin_calls();
    bool is_called = python && python->Py_AddPendingCall(flush_on_main_thread, device) == 0;
    if (python)
        python_runtime_end_calls();
    device_lock(device);
    ending->is_called &= is_called;
}

static size_t spilled_part(struct device *device, uint64_t address, size_t size)
{
    for (struct context *context = device->contexts; context; context = context->next)
        FOR_EACH_HEAP (heap, context)
            if (heap_is_spilled(heap) && pool_segment_around(&heap->pool, address))
                return size;
    return handles_mapped_in(address, size, &(struct spilled_mapping){0});
}

void ending_note_tensor(struct device *device, const struct tensor_change *change)
{
    struct ending *ending = &endings[device->ordinal];
    bool is_free = change->size < 0;
    if (!(ending->frameworks & (1U << FRAMEWORK_PYTORCH)))
        return;
    device_lock(device);
    size_t part = spilled_part(device, change->address, (size_t)llabs(change->size));
    ending->in_spilled = is_free ? size_left(ending->in_spilled, part) : ending->in_spilled + part;
    ending->least_in_spilled = size_min(ending->least_in_spilled, ending->in_spilled);
    if (!is_free && part > 0)
        ending->used_at = clock_now();
    ending->allocated = change->allocated;
    ending->reserved = change->reserved;
    if (ending->allocated > ending->room)
        restart_fit_time(ending);
    if (is_free && part > 0 && should_flush(ending))
        call_main_thread_relock(device);
    device_unlock(device);
}

static size_t room_for_tensors(const struct device *device, const struct ending *ending)
{
    const struct usage *usage = &device->usage;
    size_t unused = size_min(size_left(device->capacity, device->totals.used_on_card),
                             size_left(usage->policy.limit, usage_charged(usage)));
    return size_left(ending->reserved, device_spilled(device)) + usage->cached + unused;
}

static bool is_idle_relock(struct device *device)
{
    device_unlock(device);
    bool is_idle = !pause_would_wait();
    device_lock(device);
    return is_idle;
}

/* A busy device does not put the next flush off: the main thread may be about to end its step. */
static void flush_in_background_relock(struct device *device, bool is_overdue)
{
    struct ending *ending = &endings[device->ordinal];
    bool is_idle = is_idle_relock(device);
    if (ending->is_flushing || !ending->is_due || !(is_idle || is_overdue))
        return;
    if (flush_relock(device, SECOND) || is_idle)
        put_off_next_flush(device);
}

/*
 * The best time to flush is when no tensor is in host memory. If that does not come, the lowest
 * level seen will do, and after a further delay any level.
 */
void ending_tend_relock(struct device *device)
{
    struct ending *ending = &endings[device->ordinal];
    uint64_t wait = 2 * SECOND + ending->fit_time;
    ending->room = room_for_tensors(device, ending);
    if (ending->allocated > ending->room)
        restart_fit_time(ending);
    uint64_t fitted_for = clock_now() - ending->fitted_since;
    ending->is_due = ending->frameworks && fitted_for >= ending->fit_time;
    if (!ending->is_due)
        return;
    ending->flush_threshold = fitted_for < ending->fit_time + wait ? 0 : ending->least_in_spilled;
    bool is_overdue = fitted_for >= ending->fit_time + 2 * wait;
    /* A job that still uses that memory may be in mid-step now, so its next free calls instead. */
    bool is_in_use = clock_now() - ending->used_at < ending->fit_time;
    if (is_overdue || (should_flush(ending) && ending->is_called))
        flush_in_background_relock(device, is_overdue);
    else if (should_flush(ending) && !is_in_use)
        call_main_thread_relock(device);
}

void ending_stop(struct device *device)
{
    struct ending *ending = &endings[device->ordinal];
    ASSERT_LOCKED(&device->lock);
    ending->frameworks = 0;
    ending->fit_time = ending->allocated = ending->in_spilled = 0;
    ending->is_due = false;
}
