#include "allocator/reclaim/flush_thread.h"

#include <stdio.h>
#include <stdlib.h>

#include "allocator/device/process.h"
#include "base/clock.h"
#include "base/fork.h"
#include "base/thread.h"
#include "driver/driver.h"
#include "profile/stacks/python_runtime.h"

/*
 * Each makes a device current, and gives the function to call. Their names are looked up in
 * sys.modules, so nothing is imported. PyTorch's is the one behind torch.cuda.empty_cache(): that
 * has bytecode, at which we could lose the GIL to a thread that then waits at the launch gate.
 */
#define IN_PYTORCH                                                   \
    "torch.cuda.is_initialized() and (torch.cuda.set_device(%d) or " \
    "getattr(torch._C, '_cuda_emptyCache', torch.cuda.empty_cache))"
#define IN_CUPY "(cupy.cuda.Device(%d).use(), cupy.get_default_memory_pool().free_all_blocks)[1]"

static struct flush {
    _Atomic enum flush_state state;
    char expression[sizeof IN_PYTORCH + 16];
    const struct python_api *python;
} flushes[FRAMEWORKS];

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

static void flush_with_gil(struct flush *flush)
{
    const struct python_api *python = flush->python;
    void *function = evaluate(python, flush->expression);
    if (function && change(flush, FLUSH_STARTING, FLUSH_READY)) {
        while (flush->state == FLUSH_READY)
            clock_sleep(20 * MICROSECOND);
        if (flush->state == FLUSH_RUNNING)
            python->Py_DecRef(python->PyObject_CallObject(function, NULL));
    }
    python->PyErr_Clear();
    python->Py_DecRef(function);
}

static void *run(void *argument)
{
    struct flush *flush = argument;
    is_flush_thread = true;
    pthread_setname_np(pthread_self(), "gpupool-flush");
    driver_relax_capture_mode();
    int before = flush->python->PyGILState_Ensure();
    if (flush->state == FLUSH_STARTING)
        flush_with_gil(flush);
    flush->python->PyGILState_Release(before);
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

bool flush_thread_start(enum framework framework, int ordinal)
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
    snprintf(flush->expression, sizeof flush->expression,
             framework == FRAMEWORK_PYTORCH ? IN_PYTORCH : IN_CUPY, ordinal);
    flush->state = FLUSH_STARTING;
    if (thread_start(run, flush))
        return true;
    flush->state = FLUSH_NONE;
    python_runtime_end_calls();
    return false;
}

enum flush_state flush_thread_state(enum framework framework)
{
    return flushes[framework].state;
}

void flush_thread_proceed(enum framework framework)
{
    change(&flushes[framework], FLUSH_READY, FLUSH_RUNNING);
}

void flush_thread_cancel(enum framework framework)
{
    if (!change(&flushes[framework], FLUSH_STARTING, FLUSH_CANCELLED))
        change(&flushes[framework], FLUSH_READY, FLUSH_CANCELLED);
}

bool flush_thread_is_current(void)
{
    return is_flush_thread;
}
