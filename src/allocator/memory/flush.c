#include "allocator/memory/flush.h"

#include <stdio.h>
#include <stdlib.h>

#include "allocator/device/capture.h"
#include "allocator/device/pause.h"
#include "base/fork.h"
#include "base/thread.h"
#include "driver/driver.h"
#include "profile/live/live.h"
#include "profile/stacks/python_runtime.h"

#define LONGEST_WAIT_FOR_GIL SECOND
#define LONGEST_WAIT_FOR_OWN_GIL (50 * MILLISECOND) /* where this thread seems to hold it */
#define LONGEST_PAUSE (2 * SECOND)
#define LONGEST_FLUSH SECOND
#define LONGEST_GAP_BETWEEN_FREES (100 * MILLISECOND)
#define POLL_INTERVAL (100 * MICROSECOND)

enum flush_state {
    FLUSH_NONE,
    FLUSH_STARTING,
    FLUSH_READY, /* the thread holds the GIL, and waits to be told one of the next two */
    FLUSH_RUNNING,
    FLUSH_CANCELLED
};

static struct flush {
    _Atomic enum flush_state state;
    atomic_bool is_supervised;
    _Atomic uint64_t times_done;
    char expression[256];
    const struct python_api *python;
} flushes[FRAMEWORKS];

/* The thread that calls the framework. */

static THREAD_LOCAL bool is_flush_thread;

static bool change(struct flush *flush, enum flush_state from, enum flush_state to)
{
    return atomic_compare_exchange_strong(&flush->state, &from, to);
}

/* NULL after an error. */
static void *evaluate(const struct python_api *python, const char *expression)
{
    enum {
        PY_EVAL_INPUT = 258
    };
    void *code = python->Py_CompileString(expression, "<gpupool>", PY_EVAL_INPUT);
    void *globals = code ? python->PyDict_New() : NULL;
    void *value =
        globals ? python->PyEval_EvalCode(code, globals, python->PyImport_GetModuleDict()) : NULL;
    python->Py_DecRef(globals);
    python->Py_DecRef(code);
    return value;
}

static void flush_with_gil(void *argument)
{
    struct flush *flush = argument;
    const struct python_api *python = flush->python;
    if (flush->state != FLUSH_STARTING)
        return;
    void *function = evaluate(python, flush->expression);
    if (function && change(flush, FLUSH_STARTING, FLUSH_READY)) {
        while (flush->state == FLUSH_READY)
            clock_sleep(20 * MICROSECOND);
        if (flush->state == FLUSH_RUNNING)
            python->Py_DecRef(python->PyObject_CallObject(function, NULL));
    }
    python->Py_DecRef(function);
}

static void *run(void *argument)
{
    struct flush *flush = argument;
    is_flush_thread = true;
    pthread_setname_np(pthread_self(), "gpupool-flush");
    driver_relax_capture_mode();
    python_runtime_call_with_gil(flush_with_gil, flush);
    python_runtime_end_calls();
    flush->state = FLUSH_NONE;
    return NULL;
}

/*
 * A child would find the framework's lock taken for good, and an exit would end CUDA under the
 * thread. The caller may have the GIL, which the thread needs to end; but by then its work is done.
 */
static void await_running(void)
{
    uint64_t deadline = clock_now() + SECOND;
    if (!process_exits_active() || is_flush_thread)
        return;
    for (const struct flush *flush = flushes; flush < flushes + FRAMEWORKS; flush++)
        while (flush->state == FLUSH_RUNNING && clock_now() < deadline)
            clock_sleep(100 * MICROSECOND);
}

/* The supervisor, on the thread that wants the memory. */

static bool start_thread(enum framework framework, int ordinal)
{
    static atomic_flag is_registered = ATOMIC_FLAG_INIT;
    struct flush *flush = &flushes[framework];
    if (flush->state != FLUSH_NONE || !(flush->python = python_runtime_begin_calls()))
        return false;
    if (!atomic_flag_test_and_set(&is_registered)) {
        static struct fork_handlers handlers = {.before = await_running};
        fork_add_handlers(&handlers);
        (void)atexit(await_running);
    }
    const char *code = framework_table[framework].flush;
    const char *device = strstr(code, "%d");
    snprintf(flush->expression, sizeof flush->expression, "%.*s%d%s", (int)(device - code), code,
             ordinal, device + 2);
    flush->state = FLUSH_STARTING;
    if (thread_start(run, flush))
        return true;
    flush->state = FLUSH_NONE;
    python_runtime_end_calls();
    return false;
}

/* One that was cancelled a moment ago needs the GIL too, in order to end. */
static bool start_and_await_ready(enum framework framework, int ordinal)
{
    const struct flush *flush = &flushes[framework];
    uint64_t deadline = clock_now() + (python_runtime_may_hold_gil() ? LONGEST_WAIT_FOR_OWN_GIL
                                                                     : LONGEST_WAIT_FOR_GIL);
    while (flush->state != FLUSH_NONE && clock_now() < deadline)
        clock_sleep(POLL_INTERVAL);
    if (!start_thread(framework, ordinal))
        return false;
    while (flush->state == FLUSH_STARTING && clock_now() < deadline)
        clock_sleep(POLL_INTERVAL);
    return flush->state == FLUSH_READY;
}

static uint64_t frees_on(struct device *device)
{
    device_lock(device);
    uint64_t frees = ledger_device_balance(&device->ledger).frees;
    device_unlock(device);
    return frees;
}

/* Once the frees have stopped, it may be waiting for the GIL of a thread that waits at the gate. */
static void proceed_and_await_end(struct device *device, struct flush *flush)
{
    uint64_t frees = frees_on(device);
    uint64_t deadline = clock_now() + LONGEST_FLUSH;
    change(flush, FLUSH_READY, FLUSH_RUNNING);
    while (flush->state == FLUSH_RUNNING && clock_now() < deadline) {
        clock_sleep(POLL_INTERVAL);
        uint64_t before = frees;
        if ((frees = frees_on(device)) != before)
            deadline = clock_now() +
                       (pause_holds_up_a_launch() ? LONGEST_GAP_BETWEEN_FREES : LONGEST_FLUSH);
    }
}

/* The GIL comes first, because a thread that launches with it would keep it during the pause. */
static bool supervise(struct device *device, enum framework framework, uint64_t timeout)
{
    struct flush *flush = &flushes[framework];
    struct pause pause;
    uint64_t pause_timeout = size_min(timeout, LONGEST_PAUSE);
    bool is_done = false;
    pause_let_work_end(timeout, pause_timeout);
    if (capture_any_open())
        return false;
    if (start_and_await_ready(framework, device->ordinal) &&
        pause_begin(&pause, PAUSE_CAPTURES, pause_timeout)) {
        /* A capture may have come and gone meanwhile. */
        is_done = !(live_caches_in_graphs() >> framework & 1) && pause_await_idle(&pause);
        if (is_done)
            proceed_and_await_end(device, flush);
        pause_end(&pause);
    }
    if (!change(flush, FLUSH_STARTING, FLUSH_CANCELLED))
        change(flush, FLUSH_READY, FLUSH_CANCELLED);
    flush->times_done += is_done;
    return is_done;
}

/* One thread supervises at a time. What its flush frees may serve those that wait, too. */
static bool flush_one(struct device *device, enum framework framework, uint64_t timeout)
{
    struct flush *flush = &flushes[framework];
    uint64_t done_before = flush->times_done;
    if (!thread_take_flag(&flush->is_supervised,
                          timeout + LONGEST_WAIT_FOR_GIL + LONGEST_PAUSE + LONGEST_FLUSH))
        return false;
    bool is_done = supervise(device, framework, timeout);
    flush->is_supervised = false;
    return is_done || flush->times_done != done_before;
}

bool flush_frameworks(struct device *device, unsigned set, uint64_t timeout)
{
    bool any = false;
    if (!set || is_flush_thread)
        return false;
    set &= ~live_caches_in_graphs();
    for (enum framework framework = 0; framework < FRAMEWORKS; framework++)
        if (set >> framework & 1 && framework_table[framework].flush)
            any |= flush_one(device, framework, timeout);
    return any;
}
