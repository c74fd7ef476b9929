#include "profile/stacks/python_runtime.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fork.h"
#include "base/lock.h"
#include "base/message.h"
#include "base/thread.h"
#include "driver/libc_dlsym.h"
#include "profile/live/watch.h"

/* Minor version, free-threaded; thread; frame; code; object header; string. */
static const struct interpreter_layout layouts[] = {
    {10, false, {24, false, 0}, {32, 24, 96, 0}, {40, 104, 112, 120, 0, 0, 0}, 16, {2, 48, 72}},
    {11, false, {56, true, 8}, {32, 48, 56, 69}, {72, 112, 120, 136, 168, 184, 0}, 16, {2, 48, 72}},
    {12, false, {56, true, 0}, {0, 8, 56, 70}, {68, 112, 120, 136, 176, 0, 92}, 16, {2, 40, 56}},
    {13, false, {72, false, 0}, {0, 8, 56, 70}, {68, 112, 120, 136, 184, 0, 92}, 16, {2, 40, 56}},
    {13, true, {72, false, 0}, {0, 8, 56, 70}, {84, 128, 136, 152, 200, 0, 108}, 32, {2, 56, 72}},
    {14, false, {72, false, 0}, {0, 8, 56, 74}, {68, 112, 120, 136, 192, 0, 92}, 16, {2, 40, 56}},
    {14, true, {72, false, 0}, {0, 8, 56, 78}, {84, 128, 136, 152, 208, 0, 108}, 32, {8, 56, 72}},
    {15, false, {72, false, 0}, {0, 8, 56, 74}, {68, 112, 120, 136, 192, 0, 92}, 16, {2, 40, 56}},
    {15, true, {72, false, 0}, {0, 8, 56, 78}, {84, 128, 136, 152, 208, 0, 108}, 32, {8, 56, 72}},
};

struct runtime {
    struct python_api api;          /* first, so that it can be converted */
    struct interpreter interpreter; /* it has no layout unless we know this build */
};

static const struct python_api *_Atomic api; /* NULL unless there is a CPython */
static _Atomic uintptr_t home;               /* an address in the interpreter, known or not */

/*
 * A new thread enters Python's list of threads under a lock, and without the GIL. Older Pythons
 * take that lock in a forked child, which would hang. So a fork and our threads take turns with
 * this flag.
 */
static atomic_bool is_entering_or_forking;
static THREAD_LOCAL bool has_flag_for_fork;

static void before_fork(void)
{
    has_flag_for_fork = thread_take_flag(&is_entering_or_forking, SECOND);
}

static void in_parent(void)
{
    if (has_flag_for_fork)
        is_entering_or_forking = false;
    has_flag_for_fork = false;
}

static void in_child(bool shares_descriptors)
{
    is_entering_or_forking = has_flag_for_fork = false;
}

/* Unlike PyGILState_Ensure, this gives up the flag before it waits for the GIL. */
void python_runtime_call_with_gil(void (*function)(void *argument), void *argument)
{
    if (!thread_take_flag(&is_entering_or_forking, 5 * SECOND))
        return;
    void *thread_state = api->PyThreadState_New(api->PyInterpreterState_Main());
    is_entering_or_forking = false;
    if (!thread_state)
        return;
    api->PyEval_RestoreThread(thread_state);
    function(argument);
    api->PyErr_Clear();
    api->PyThreadState_Clear(thread_state);
    api->PyThreadState_DeleteCurrent();
}

/* Finding it. */

/* From text like "3.13.1 experimental free-threading build (main, ...". Not alphas or betas. */
static const struct interpreter_layout *layout_of(const char *version)
{
    char *rest;
    if (strncmp(version, "3.", 2) != 0)
        return NULL;
    unsigned long minor = strtoul(version + 2, &rest, 10);
    rest += strspn(rest, ".0123456789");
    for (size_t i = 0; i < sizeof layouts / sizeof *layouts; i++)
        if (layouts[i].minor == minor && *rest != 'a' && *rest != 'b' &&
            layouts[i].is_free_threaded == (strstr(rest, "free-threading") != NULL))
            return &layouts[i];
    return NULL;
}

static bool find_functions(struct python_api *found, void *handle)
{
    dlsym_function *find = libc_dlsym();
    bool whole = find(handle, "PyGC_Disable"); /* new in 3.10, the oldest that we call */
#define FIND(result, name, parameters) whole &= (found->name = find(handle, #name)) != NULL;
    PYTHON_CALLED(FIND)
    found->is_finalizing = find(handle, "Py_IsFinalizing");
    if (!found->is_finalizing) /* before 3.13 */
        found->is_finalizing = find(handle, "_Py_IsFinalizing");
    found->ordinary_error = (void **)find(handle, "PyExc_Exception");
    return whole && found->is_finalizing && found->ordinary_error;
}

static struct interpreter interpreter_of(void *handle, const struct interpreter_layout *layout)
{
    dlsym_function *find = libc_dlsym();
    struct interpreter found = {layout, find(handle, "PyCode_Type"),
                                find(handle, "PyUnstable_InterpreterFrame_GetLasti")};
    /* Until 3.13, a build that traces references has larger objects. */
    bool is_usual = layout && find(handle, "_PyRuntime") &&
                    (layout->minor >= 13 || !find(handle, "_Py_ForgetReference"));
    bool whole = is_usual && found.code_type && (layout->minor < 12 || found.byte_index_of);
    return whole ? found : (struct interpreter){0};
}

static void say_unknown(const char *version)
{
    struct message message = {0};
    message_line(&message, "stacks have native frames only: this Python (");
    message_add_user_text(&message, version, strcspn(version, " "));
    message_add(&message, ") is not a usual build of CPython 3.10 to 3.15");
    message_send(&message);
}

/* CPython 3.10 writes its one buffer anew at each call, under the eyes of any other reader. */
static void copy_version(const char *(*version_of)(void), char *copy, size_t size)
{
    static struct lock lock = LOCK_INITIALIZER(LOCK_PYTHON_VERSION);
    lock_take(&lock);
    snprintf(copy, size, "%s", version_of());
    lock_release(&lock);
}

/* Threads that come together each look, since none may wait for another's call to the loader. */
static void look_through(void *handle, bool warns)
{
    const char *(*version_of)(void) = libc_dlsym()(handle, "Py_GetVersion");
    if (!version_of)
        version_of = libc_dlsym()(handle, "PyPy_GetVersion");
    struct runtime *found = version_of && !home ? malloc(sizeof *found) : NULL;
    if (found) {
        char version[256];
        copy_version(version_of, version, sizeof version);
        found->interpreter = interpreter_of(handle, layout_of(version));
        bool can_call = find_functions(&found->api, handle);
        bool is_known = can_call && found->interpreter.layout;
        const struct python_api *none = NULL;
        static struct fork_handlers handlers = {before_fork, in_parent, .in_child = in_child};
        if (can_call && atomic_compare_exchange_strong(&api, &none, &found->api))
            fork_add_handlers(&handlers);
        else
            free(found);
        if (!atomic_exchange(&home, (uintptr_t)version_of) && !is_known && warns)
            say_unknown(version);
    }
    dlerror(); /* our misses are not the program's */
}

bool python_runtime_look_in_process(bool warns)
{
    look_through(RTLD_DEFAULT, warns);
    return home;
}

/* For one that is loaded late, or privately. The handle is kept, and so the interpreter too. */
void python_runtime_look_in(const struct module *module)
{
    if (home || strncmp(basename(module->name), "libpython", strlen("libpython")) != 0)
        return;
    void *handle = libc_dlopen(module->name, RTLD_LAZY | RTLD_NOLOAD);
    if (handle)
        look_through(handle, true);
}

bool python_runtime_is_in(const struct module *module)
{
    return modules_holds(module, home);
}

const struct python_api *python_runtime_api(void)
{
    return api;
}

bool python_runtime_is_unreadable(void)
{
    const struct runtime *runtime = (const struct runtime *)api;
    return home && !(runtime && runtime->interpreter.layout);
}

/*
 * At exit the interpreter frees the frames of daemon threads, even those that are in a call without
 * the GIL. Before that it runs atexit's callbacks, and ours waits for the threads that are reading.
 * It waits for our calls into Python too: the interpreter would end their threads in mid-call.
 */

static atomic_uint readers;
static atomic_uint callers;
static atomic_bool is_leaving;

static void await_none(const atomic_uint *users, uint64_t longest)
{
    uint64_t deadline = clock_now() + longest;
    /* In a forked child nothing is watched, and the other threads did not come along. */
    while (*users > 0 && watch_is_on() && clock_now() < deadline)
        clock_sleep(10 * MICROSECOND);
}

static void *await_readers(void *self, void *no_arguments)
{
    is_leaving = true;
    await_none(&readers, SECOND);
    if (callers > 0) {
        void *thread_state = api->PyEval_SaveThread();
        await_none(&callers, 5 * SECOND);
        api->PyEval_RestoreThread(thread_state);
    }
    return api->PyBool_FromLong(true);
}

/* Runs on the main thread, as a signal's handler would, and at the latest just before atexit's. */
static int register_at_exit(void *method)
{
    void *module = api->PyImport_ImportModule("atexit");
    void *callback = module ? api->PyCFunction_NewEx(method, NULL, NULL) : NULL;
    void *result = callback ? api->PyObject_CallMethod(module, "register", "O", callback) : NULL;
    api->Py_DecRef(result);
    api->Py_DecRef(callback);
    api->Py_DecRef(module);
    /* A KeyboardInterrupt that arrived meanwhile is the program's. */
    if (!result && !api->PyErr_ExceptionMatches(*api->ordinary_error))
        return -1;
    if (!result)
        api->PyErr_Clear();
    return 0;
}

static bool is_main_thread(void)
{
    static THREAD_LOCAL enum {
        UNASKED,
        MAIN,
        OTHER
    } role;
    if (role == UNASKED)
        role = syscall(SYS_gettid) == getpid() ? MAIN : OTHER;
    return role == MAIN;
}

/* With the GIL too: once a subinterpreter has existed, Python says that every thread has it. */
void python_runtime_guard_exit(void)
{
    static struct python_method method = {"gpupool_await_readers", await_readers,
                                          PYTHON_NO_ARGUMENTS, NULL};
    static atomic_bool guarded;
    if (api && !guarded && !api->is_finalizing() && !atomic_exchange(&guarded, true))
        guarded = api->Py_AddPendingCall(register_at_exit, &method) == 0;
}

/* atexit calls the last that was registered first. */
bool python_runtime_call_at_exit(const struct python_method *method)
{
    python_runtime_guard_exit();
    return api && !api->is_finalizing() &&
           api->Py_AddPendingCall(register_at_exit, (void *)method) == 0;
}

bool python_runtime_call_in_forked_child(const struct python_method *method)
{
    void *posix = api->PyDict_GetItemString(api->PyImport_GetModuleDict(), "posix");
    void *function = posix ? api->PyObject_GetAttrString(posix, "register_at_fork") : NULL;
    void *no_arguments = function ? api->Py_BuildValue("()") : NULL;
    void *callback = no_arguments ? api->PyCFunction_NewEx(method, NULL, NULL) : NULL;
    void *keywords = callback ? api->Py_BuildValue("{sN}", "after_in_child", callback) : NULL;
    void *result = keywords ? api->PyObject_Call(function, no_arguments, keywords) : NULL;
    api->PyErr_Clear();
    api->Py_DecRef(result);
    api->Py_DecRef(keywords);
    api->Py_DecRef(no_arguments);
    api->Py_DecRef(function);
    return result;
}

const struct interpreter *python_runtime_enter(const void **thread_state)
{
    const struct runtime *runtime = (const struct runtime *)api;
    if (!runtime || !runtime->interpreter.layout)
        return NULL;
    readers++;
    bool may_read = (is_main_thread() || !is_leaving) && !api->is_finalizing();
    *thread_state = may_read ? api->PyGILState_GetThisThreadState() : NULL;
    if (!*thread_state) {
        python_runtime_leave();
        return NULL;
    }
    if (!is_main_thread())
        python_runtime_guard_exit();
    return &runtime->interpreter;
}

void python_runtime_leave(void)
{
    readers--;
}

const struct python_api *python_runtime_begin_calls(void)
{
    callers++;
    if (api && !is_leaving && !api->is_finalizing())
        return api;
    python_runtime_end_calls();
    return NULL;
}

void python_runtime_end_calls(void)
{
    callers--;
}

bool python_runtime_may_hold_gil(void)
{
    return api ? !api->is_finalizing() && api->PyGILState_Check() : home != 0;
}
