#include "allocator/reclaim/frameworks.h"

#include "allocator/device/capture.h"
#include "allocator/device/launch_gate.h"
#include "allocator/device/process.h"
#include "allocator/reclaim/flush_thread.h"
#include "allocator/reclaim/idle.h"
#include "profile/live/live.h"
#include "profile/stacks/call.h"
#include "profile/stacks/python_runtime.h"

#define LONGEST_WAIT_FOR_GIL SECOND
#define LONGEST_WAIT_FOR_OWN_GIL (50 * MILLISECOND) /* where this thread seems to hold it */
#define LONGEST_DRAIN (2 * SECOND)
#define LONGEST_FLUSH SECOND
#define LONGEST_PAUSE_IN_FLUSH (100 * MILLISECOND)
#define POLL_INTERVAL (100 * MICROSECOND)

static atomic_bool is_watched[FRAMEWORKS];
static _Atomic uint64_t flushes_done[FRAMEWORKS];

/* Work that did not end in time is not waited for again at once: failures come in runs. */
static _Atomic uint64_t resting_until;

/* One that was cancelled a moment ago needs the GIL too, in order to end. */
static bool start_and_await_ready(enum framework framework, int ordinal)
{
    uint64_t deadline = clock_now() + (python_runtime_may_hold_gil() ? LONGEST_WAIT_FOR_OWN_GIL
                                                                     : LONGEST_WAIT_FOR_GIL);
    while (flush_thread_state(framework) != FLUSH_NONE && clock_now() < deadline)
        clock_sleep(POLL_INTERVAL);
    if (!flush_thread_start(framework, ordinal))
        return false;
    while (flush_thread_state(framework) == FLUSH_STARTING && clock_now() < deadline)
        clock_sleep(POLL_INTERVAL);
    return flush_thread_state(framework) == FLUSH_READY;
}

static bool await_drained(uint64_t timeout)
{
    uint64_t deadline = clock_now() + timeout;
    enum idle_state state;
    while ((state = idle_state_of_all()) == IDLE_NOT_YET && clock_now() < deadline)
        clock_sleep(POLL_INTERVAL);
    if (state == IDLE_NOT_YET && timeout > 0)
        resting_until = clock_now() + IDLE_PAUSE_AFTER_BUSY_DEVICE;
    return state == IDLE_NOW;
}

static uint64_t frees_on(struct device *device)
{
    device_lock(device);
    uint64_t frees = device_counters(device).frees + device->totals.unpooled_frees;
    device_unlock(device);
    return frees;
}

/* Once the frees have stopped, it may be waiting for the GIL of a thread that waits at the gate. */
static void proceed_and_await_end(struct device *device, enum framework framework)
{
    uint64_t frees = frees_on(device);
    uint64_t deadline = clock_now() + LONGEST_FLUSH;
    flush_thread_proceed(framework);
    while (flush_thread_state(framework) == FLUSH_RUNNING && clock_now() < deadline) {
        clock_sleep(POLL_INTERVAL);
        uint64_t before = frees;
        if ((frees = frees_on(device)) != before)
            deadline =
                clock_now() + (launch_gate_has_queue() ? LONGEST_PAUSE_IN_FLUSH : LONGEST_FLUSH);
    }
}

/* The GIL comes first, because a thread that launches with it would keep it at a shut gate. */
static bool watch_flush(struct device *device, enum framework framework, uint64_t patience)
{
    bool is_done = false;
    idle_await_or_launch(patience);
    if (capture_any_open())
        return false;
    if (start_and_await_ready(framework, device->ordinal) && capture_forbid_all()) {
        launch_gate_shut();
        /* A capture may have come and gone meanwhile. */
        is_done = !(live_caches_in_graphs() >> framework & 1) &&
                  await_drained(size_min(patience, LONGEST_DRAIN));
        if (is_done)
            proceed_and_await_end(device, framework);
        launch_gate_open();
        capture_allow_all();
    }
    flush_thread_cancel(framework);
    flushes_done[framework] += is_done;
    return is_done;
}

/* One thread watches at a time. What its flush frees may serve those that wait, too. */
static bool flush(struct device *device, enum framework framework, uint64_t patience)
{
    uint64_t done_before = flushes_done[framework];
    uint64_t deadline =
        clock_now() + patience + LONGEST_WAIT_FOR_GIL + LONGEST_DRAIN + LONGEST_FLUSH;
    while (atomic_exchange(&is_watched[framework], true)) {
        if (clock_now() > deadline)
            return false;
        clock_sleep(POLL_INTERVAL);
    }
    bool is_done = watch_flush(device, framework, patience);
    is_watched[framework] = false;
    return is_done || flushes_done[framework] != done_before;
}

bool frameworks_flush(struct device *device, unsigned set, uint64_t patience)
{
    bool any = false;
    if (!set || flush_thread_is_current())
        return false;
    set &= ~live_caches_in_graphs();
    for (enum framework framework = 0; framework < FRAMEWORKS; framework++)
        if (set >> framework & 1)
            any |= flush(device, framework, patience);
    return any;
}

/* Whether the asker has had its own retry. */

static THREAD_LOCAL bool pytorch_was_refused;

static bool is_for_pytorchs_cache(enum event_kind kind)
{
    return (kind == KIND_DEVICE || kind == KIND_MAPPED) &&
           live_cache_of(kind, call_site()) == FRAMEWORK_BIT(PYTORCH);
}

bool frameworks_asker_will_retry(enum event_kind kind)
{
    return is_for_pytorchs_cache(kind) && !pytorch_was_refused && !capture_any_open();
}

void frameworks_note_refusal(enum event_kind kind)
{
    pytorch_was_refused |= is_for_pytorchs_cache(kind);
}

void frameworks_note_tensor(void)
{
    pytorch_was_refused = false;
}

/* Flushing in place of a failure. */

static unsigned worth_flushing(const struct device *device, size_t size)
{
    bool could_fit = size <= size_min(device->capacity, device->usage.policy.limit);
    unsigned set = could_fit ? live_caches((uint32_t)device->ordinal) : 0;
    /* Launches and loads do not note their caller. */
    if (set)
        call_note_stack();
    return set;
}

static bool flush_for_request(struct device *device, unsigned set)
{
    if (!set)
        return false;
    python_runtime_guard_exit();
    bool any = frameworks_flush(device, set, clock_now() < resting_until ? 0 : FRAMEWORKS_PATIENCE);
    device_lock(device);
    device->framework_flushes += any;
    device_unlock(device);
    return any;
}

bool frameworks_reclaim_askers_own(struct device *device, size_t size)
{
    unsigned set = worth_flushing(device, size);
    unsigned own = set & live_cache_of(KIND_DEVICE, call_site()) & FRAMEWORK_BIT(CUPY);
    bool others_are_next = set != own && process_settings()->reclaim != RECLAIM_OFF;
    return (others_are_next || device->usage.policy.spill > 0) && flush_for_request(device, own);
}

bool frameworks_reclaim(struct device *device, enum event_kind kind, size_t size)
{
    unsigned set = process_settings()->reclaim == RECLAIM_OFF ? 0 : worth_flushing(device, size);
    /* PyTorch's allocator has its lock in any call. */
    unsigned own =
        call_site()->is_pytorchs ? FRAMEWORK_BIT(PYTORCH) : live_cache_of(kind, call_site());
    return !frameworks_asker_will_retry(kind) && flush_for_request(device, set & ~own);
}
