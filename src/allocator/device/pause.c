#include "allocator/device/pause.h"

#include "allocator/device/capture.h"
#include "base/thread.h"
#include "driver/driver.h"

/* Far longer than a release or a piece needs. If one is stuck in the driver, the program still goes
 * on. */
#define LONGEST_WAIT_AT_GATE (3 * SECOND)
#define POLL_AT_GATE (20 * MICROSECOND)
#define POLL_FOR_IDLE (100 * MICROSECOND)
#define TIME_FOR_A_CALL (300 * MICROSECOND)
#define LONGEST_WAIT_FOR_COPIES (50 * MILLISECOND)
#define REST_AFTER_TIMEOUT (10 * SECOND)

/* Away from other variables, which launching threads would keep pulling out of every cache. */
static struct {
    _Alignas(64) _Atomic uint64_t entered;
    _Atomic uint64_t left;
    atomic_int queued;
    atomic_int pauses;
    atomic_int pauses_of_accesses;
    atomic_int accesses;
    atomic_int copies_in_pieces;
    _Atomic uint64_t last_piece_at;
    atomic_size_t bytes_being_copied; /* with one more for each call */
} gate;

atomic_bool pause_counts_copies;
static _Atomic CUcontext contexts_with_pieces[SETTINGS_MAX_DEVICES];

static THREAD_LOCAL bool is_in_access;
static THREAD_LOCAL _Atomic CUcontext *own_pieces;

/* The program's side. */

static bool would_come_between_pieces(void)
{
    CUcontext current = NULL;
    if (!gate.copies_in_pieces || own_pieces || DRIVER(cuCtxGetCurrent, &current) || !current)
        return false;
    for (size_t ordinal = 0; ordinal < SETTINGS_MAX_DEVICES; ordinal++)
        if (contexts_with_pieces[ordinal] == current)
            return clock_now() < gate.last_piece_at + LONGEST_WAIT_AT_GATE;
    return false;
}

/* While memory moves there is no timeout, since a kernel could meet an unmapped address. */
static bool must_wait(uint64_t deadline)
{
    return gate.pauses_of_accesses || (gate.pauses && clock_now() < deadline) ||
           would_come_between_pieces();
}

static SLOW_PATH void wait_at_gate(void)
{
    uint64_t deadline = clock_now() + LONGEST_WAIT_AT_GATE;
    gate.queued++;
    do {
        gate.entered--;
        while (must_wait(deadline))
            clock_sleep(POLL_AT_GATE);
        gate.entered++;
    } while (must_wait(deadline));
    gate.queued--;
}

/* Each side writes its own variable and then reads the other's, so at least one sees the other. */
void pause_enter_launch(void)
{
    gate.entered++;
    if (UNLIKELY(gate.pauses || gate.copies_in_pieces))
        wait_at_gate();
}

void pause_leave_launch(void)
{
    gate.left++;
}

bool pause_enter_access(void)
{
    if (is_in_access)
        return false;
    for (gate.accesses++; gate.pauses_of_accesses; gate.accesses++) {
        gate.accesses--;
        while (gate.pauses_of_accesses)
            clock_sleep(POLL_AT_GATE);
    }
    return is_in_access = true;
}

void pause_leave_access(void)
{
    is_in_access = false;
    gate.accesses--;
}

SLOW_PATH void pause_enter_copy(size_t size)
{
    gate.bytes_being_copied += size + 1;
    if (!would_come_between_pieces())
        return;
    gate.queued++;
    do {
        pause_leave_copy(size);
        while (would_come_between_pieces())
            clock_sleep(POLL_AT_GATE);
        gate.bytes_being_copied += size + 1;
    } while (would_come_between_pieces());
    gate.queued--;
}

void pause_leave_copy(size_t size)
{
    gate.bytes_being_copied -= size + 1;
}

uint64_t pause_launch_count(void)
{
    return gate.left;
}

bool pause_holds_up_a_launch(void)
{
    return gate.queued > 0;
}

/* Whether the devices are idle. */

static atomic_bool lacks_context_events;

static bool no_launch_is_under_way(void)
{
    uint64_t left = gate.left;
    return gate.entered == left;
}

/* By an event behind all the context's work. Unlike a synchronise, it never blocks. */
static CUresult query_all_work(CUcontext handle)
{
    bool pushed;
    CUresult result = driver_enter_context(handle, &pushed);
    if (result == CUDA_SUCCESS)
        result = IN_RELAXED_MODE(driver_check_all_work(handle, 0, false));
    driver_leave_context(pushed);
    return result;
}

/* Never waits for a teardown, which may itself be waiting for a launch at the gate. */
static bool is_idle(struct context *context)
{
    if (context_is_closing(context))
        return false;
    if (!context_hold_relock(context))
        return true;
    CUresult result = CUDA_ERROR_NOT_READY;
    if (capture_forbid(context)) {
        device_unlock(context->device);
        result = query_all_work(context->handle);
        device_lock(context->device);
        capture_allow(context);
    }
    context_drop(context);

    /* Before CUDA 12.5 there is no such event: we know only that nothing followed the last free. */
    if (result == CUDA_ERROR_NOT_SUPPORTED) {
        lacks_context_events = true;
        return context->drained_at == gate.left;
    }
    return result == CUDA_SUCCESS;
}

bool pause_heap_is_idle_relock(const struct heap *heap)
{
    struct context *context = heap->context;
    if (!no_launch_is_under_way() || !is_idle(context))
        return false;
    device_unlock(context->device);
    bool idle = context_visit_all(context, heap_peer_devices(heap), is_idle);
    device_lock(context->device);
    return idle;
}

static bool all_are_idle(void)
{
    return no_launch_is_under_way() && context_visit_all(NULL, ALL_DEVICES, is_idle);
}

bool pause_would_wait(void)
{
    return !all_are_idle() && !lacks_context_events && !capture_any_open();
}

/* Pauses. */

static _Atomic uint64_t resting_until;
static _Atomic uint64_t timeout_that_ran_out;

static bool has_lately_run_out(uint64_t timeout)
{
    return timeout <= timeout_that_ran_out && clock_now() < resting_until;
}

bool pause_begin(struct pause *pause, enum pause_depth depth, uint64_t timeout)
{
    if (depth >= PAUSE_CAPTURES && !capture_forbid_all())
        return false;
    pause->depth = depth;
    pause->timeout = timeout > 0 && !has_lately_run_out(timeout) ? timeout : 0;
    pause->deadline = pause->timeout ? clock_now() + timeout : 0;
    if (depth == PAUSE_ACCESSES)
        thread_block_signals(&pause->signals_before);
    gate.pauses++;
    gate.pauses_of_accesses += depth == PAUSE_ACCESSES;
    return true;
}

void pause_end(const struct pause *pause)
{
    gate.pauses_of_accesses -= pause->depth == PAUSE_ACCESSES;
    gate.pauses--;
    if (pause->depth >= PAUSE_CAPTURES)
        capture_allow_all();
    if (pause->depth == PAUSE_ACCESSES)
        pthread_sigmask(SIG_SETMASK, &pause->signals_before, NULL);
}

static bool sleep_unless_time_is_up(const struct pause *pause)
{
    if (clock_now() < pause->deadline) {
        clock_sleep(POLL_FOR_IDLE);
        return true;
    }
    if (pause->timeout > 0) {
        timeout_that_ran_out = pause->timeout;
        resting_until = clock_now() + REST_AFTER_TIMEOUT;
    }
    return false;
}

bool pause_keep_waiting(const struct pause *pause, bool for_a_call)
{
    return (for_a_call || !lacks_context_events) && sleep_unless_time_is_up(pause);
}

bool pause_await_idle(const struct pause *pause)
{
    for (;;) {
        bool has_access = pause->depth == PAUSE_ACCESSES && gate.accesses != is_in_access;
        if (!has_access && all_are_idle())
            return true;
        if (!pause_keep_waiting(pause, has_access))
            return false;
    }
}

void pause_let_work_end(uint64_t timeout, uint64_t pause_timeout)
{
    uint64_t deadline = has_lately_run_out(pause_timeout) ? 0 : clock_now() + timeout;
    uint64_t launches = gate.left;
    while (gate.left == launches && clock_now() < deadline && pause_would_wait())
        clock_sleep(POLL_FOR_IDLE);
}

/* Copies in pieces. */

/* The driver copies at least four bytes in a nanosecond, and would make us wait for that too. */
static uint64_t time_for_calls_under_way(void)
{
    return TIME_FOR_A_CALL + size_min(gate.bytes_being_copied / 4, LONGEST_WAIT_FOR_COPIES);
}

bool pause_begin_pieces(const struct context *context)
{
    /* Those that waited for the last such copy go first. */
    for (uint64_t end = clock_now() + TIME_FOR_A_CALL; gate.queued > 0 && clock_now() < end;)
        continue;
    pause_note_piece();
    own_pieces = &contexts_with_pieces[context->device->ordinal];
    *own_pieces = context->handle;
    gate.copies_in_pieces++;
    uint64_t end = clock_now() + time_for_calls_under_way();
    while (!no_launch_is_under_way() || gate.bytes_being_copied > 0) {
        if (clock_now() > end) {
            pause_end_pieces();
            return false;
        }
    }
    return true;
}

void pause_note_piece(void)
{
    gate.last_piece_at = clock_now();
}

void pause_end_pieces(void)
{
    if (!own_pieces)
        return;
    *own_pieces = NULL;
    own_pieces = NULL;
    gate.copies_in_pieces--;
}
