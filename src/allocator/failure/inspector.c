#include "allocator/failure/inspector.h"

#include <stdatomic.h>

#include "base/clock.h"
#include "base/thread.h"
#include "profile/live/snapshots.h"
#include "profile/stacks/python_runtime.h"

/* The inspector stops after a second, but first it has to get the GIL, and to be compiled. */
#define LONGEST_WAIT (3 * SECOND)

static const char source[] = {
#include "inspector.inc"
    0};

enum state {
    IDLE,
    ASKED,
    ABANDONED
};

/* Not on the caller's stack, since the thread outlives a caller that has given up. */
static struct {
    _Atomic enum state state;
    const struct python_api *python;
    void (*function)(void);
    unsigned long thread;
    bool is_raising;
    struct shortage shortage;
    unsigned long long numbers[2];
} question;

/* On the inspector's thread, with the GIL. */

/*
 * A collection would free what the verdict is about, and run the program's finalizers here. It is
 * put off by the thresholds, not by gc.disable, because a threshold that another thread sets
 * meanwhile can be told from ours.
 */
static void put_off_collections(bool puts_off)
{
    enum {
        NEVER = 1000000007
    };
    static const int ours[] = {NEVER, NEVER, NEVER};
    static int programs[3];
    const struct python_api *python = python_runtime_api();
    python->PyErr_Clear();
    int now[3];
    void *gc = python->PyImport_ImportModule("gc");
    void *thresholds = gc ? python->PyObject_CallMethod(gc, "get_threshold", NULL) : NULL;
    if (thresholds && python->PyArg_ParseTuple(thresholds, "iii", &now[0], &now[1], &now[2])) {
        for (int i = 0; i < 3; i++)
            programs[i] = now[i] == NEVER ? programs[i] : now[i];
        const int *next = puts_off ? ours : programs;
        python->Py_DecRef(
            python->PyObject_CallMethod(gc, "set_threshold", "iii", next[0], next[1], next[2]));
    }
    python->PyErr_Clear();
    python->Py_DecRef(thresholds);
    python->Py_DecRef(gc);
}

/* The inspector's thread does not come along. */
static void *in_forked_child(void *self, void *no_arguments)
{
    put_off_collections(false);
    return python_runtime_api()->PyBool_FromLong(true);
}

static void stop_collector(void)
{
    static const struct python_method method = {"gpupool_restart_collector", in_forked_child,
                                                PYTHON_NO_ARGUMENTS, NULL};
    static bool is_registered;
    is_registered = is_registered || python_runtime_call_in_forked_child(&method);
    put_off_collections(true);
}

/* Borrowed. NULL after an error. */
static void *function_named(const char *name)
{
    enum {
        PY_FILE_INPUT = 257
    };
    static void *globals;
    const struct python_api *python = question.python;
    if (!globals && (globals = python->PyDict_New())) {
        python->PyDict_SetItemString(globals, "__builtins__", python->PyEval_GetBuiltins());
        void *code = python->Py_CompileString(source, "<gpupool>", PY_FILE_INPUT);
        python->Py_DecRef(code ? python->PyEval_EvalCode(code, globals, globals) : NULL);
        python->Py_DecRef(code);
    }
    return globals ? python->PyDict_GetItemString(globals, name) : NULL;
}

static void get_numbers(const char *name)
{
    const struct python_api *python = question.python;
    stop_collector();
    void *function = function_named(name);
    void *answer = function ? python->PyObject_CallFunction(function, "k", question.thread) : NULL;
    if (answer)
        python->PyArg_ParseTuple(answer, "K|K", &question.numbers[0], &question.numbers[1]);
    python->Py_DecRef(answer);
    put_off_collections(false);
}

/* A job that gets over its failures in silence does not pay for compiling the inspector. */
static void get_uncaught_error(void)
{
    if (question.python->PySys_GetObject("last_value"))
        get_numbers("uncaught_error");
}

static void get_handling(void)
{
    get_numbers("is_handling");
}

static void get_console(void)
{
    question.numbers[0] = question.python->PySys_GetObject("ps1") != NULL;
}

static void get_jaxs_request(void)
{
    get_numbers("unreported_request");
}

/* The figures are the fields of Failure, in facts.py. */
static void *call_inspect_failure(void *function, const struct shortage *shortage)
{
    const char *asker = framework_name(shortage_asker(shortage));
    struct tensor_totals tensors = shortage->snapshot.tensors;
    return question.python->PyObject_CallFunction(
        function, "ki(IKKKKKKKKKKis)", question.thread, question.is_raising, shortage->oom.device,
        shortage->oom.size, shortage_lacking(shortage), shortage_whole(shortage),
        shortage_room(shortage), tensors.live, tensors.plugged_in,
        snapshot_growth(&shortage->snapshot),
        shortage->oom.cause == CAUSE_CARD ? shortage_others_bytes(shortage) : 0,
        shortage_library_bytes(shortage, framework_name(FRAMEWORK_CUPY)),
        shortage_library_bytes(shortage, "libcufft"), shortage->oom.captured, asker ? asker : "");
}

static void get_inspection(void)
{
    const struct python_api *python = question.python;
    uint32_t device = question.shortage.oom.device;
    struct inspection found = {.is_made = true};
    uint64_t *roles = found.roles;
    const char *cause = "";
    const char *why = "";
    const char *remedy = "";
    int is_unfinished = 0;
    stop_collector();
    void *function = function_named("inspect_failure");
    void *answer = function ? call_inspect_failure(function, &question.shortage) : NULL;
    if (answer &&
        python->PyArg_ParseTuple(answer, "yyy(KKKKKK)KKp", &cause, &why, &remedy, &roles[0],
                                 &roles[1], &roles[2], &roles[3], &roles[4], &roles[5],
                                 &found.needed, &found.fitting_batch, &is_unfinished) &&
        *cause) {
        found.cause = live_keep_text(device, cause);
        found.why = live_keep_text(device, why);
        found.remedy = live_keep_text(device, remedy);
    }
    found.is_unfinished = is_unfinished;
    question.shortage.inspection = found;
    python->Py_DecRef(answer);
    put_off_collections(false);
}

static void answer_question(void *unused)
{
    if (question.state == ASKED)
        question.function();
}

static void *run(void *unused)
{
    pthread_setname_np(pthread_self(), "gpupool-inspect");
    python_runtime_call_with_gil(answer_question, NULL);
    python_runtime_end_calls();
    question.state = IDLE;
    return NULL;
}

/* On the caller's thread. */

/* False where no answer came. `shortage` may be NULL. */
static bool ask(void (*function)(void), pthread_t thread, const struct shortage *shortage,
                bool is_raising)
{
    if (question.state != IDLE || !(question.python = python_runtime_begin_calls()))
        return false;
    question.function = function;
    question.thread = thread;
    question.is_raising = is_raising;
    question.numbers[0] = question.numbers[1] = 0;
    if (shortage)
        question.shortage = *shortage;
    question.state = ASKED;
    if (!thread_start(run, NULL)) {
        question.state = IDLE;
        python_runtime_end_calls();
        return false;
    }
    uint64_t deadline = clock_now() + LONGEST_WAIT;
    while (question.state == ASKED && clock_now() < deadline)
        clock_sleep(200 * MICROSECOND);
    enum state asked = ASKED;
    return !atomic_compare_exchange_strong(&question.state, &asked, ABANDONED);
}

uint64_t inspector_uncaught_error(void)
{
    return ask(get_uncaught_error, 0, NULL, false) ? question.numbers[0] : 0;
}

bool inspector_sees_handling(pthread_t thread)
{
    return ask(get_handling, thread, NULL, false) && question.numbers[0];
}

bool inspector_sees_console(void)
{
    return ask(get_console, 0, NULL, false) && question.numbers[0];
}

bool inspector_find_jaxs_request(pthread_t thread, uint32_t *device, uint64_t *size)
{
    if (!ask(get_jaxs_request, thread, NULL, false))
        return false;
    *device = (uint32_t)question.numbers[0];
    *size = question.numbers[1];
    return *size > 0;
}

void inspector_examine(struct shortage *shortage, pthread_t thread, bool is_raising)
{
    if (ask(get_inspection, thread, shortage, is_raising))
        shortage->inspection = question.shortage.inspection;
    else
        shortage->inspection = (struct inspection){.is_made = true, .is_unfinished = true};
}
