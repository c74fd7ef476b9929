#include "profile/stacks/python_runtime.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/lock.h"
#include "base/message.h"
#include "base/thread.h"
#include "driver/libc_dlsym.h"
#include "profile/live/watch.h"

/* Minor version, free-threaded; thread; frame; code; object header; string. */
static const struct interpreter_layout layouts[] = {
    {10, false, {24, false, 0}, {32, 24, 96, 0}, {40, 104, 112, 120, 0, 0}, 16, {2, 48, 72}},
    {11, false, {56, true, 8}, {32, 48, 56, 69}, {72, 112, 120, 136, 168, 184}, 16, {2, 48, 72}},
    {12, false, {56, true, 0}, {0, 8, 56, 70}, {68, 112, 120, 136, 176, 0}, 16, {2, 40, 56}},
    {13, false, {72, false, 0}, {0, 8, 56, 70}, {68, 112, 120, 136, 184, 0}, 16, {2, 40, 56}},
    {13, true, {72, false, 0}, {0, 8, 56, 70}, {84, 128, 136, 152, 200, 0}, 32, {2, 56, 72}},
    {14, false, {72, false, 0}, {0, 8, 56, 74}, {68, 112, 120, 136, 192, 0}, 16, {2, 40, 56}},
    {14, true, {72, false, 0}, {0, 8, 56, 78}, {84, 128, 136, 152, 208, 0}, 32, {8, 56, 72}},
};

/* PyMethodDef. */
struct method {
    const char *name;
    void *(*call)(void *self, void *arguments);
    int flags;
    const char *doc;
};

/* X(result, name, parameters). The first three need no GIL, and the rest are called with it. */
#define CALLED(X)                                                             \
    X(void *, PyGILState_GetThisThreadState, (void))                          \
    X(int, PyGILState_Check, (void))                                          \
    X(int, Py_AddPendingCall, (int (*)(void *), void *))                      \
    X(void *, PyImport_ImportModule, (const char *))                          \
    X(void *, PyCFunction_NewEx, (const struct method *, void *, void *))     \
    X(void *, PyObject_CallMethod, (void *, const char *, const char *, ...)) \
    X(void *, PyBool_FromLong, (long))                                        \
    X(int, PyErr_ExceptionMatches, (void *))                                  \
    X(void, PyErr_Clear, (void))                                              \
    X(void, Py_DecRef, (void *))

struct api {
#define DECLARE(result, name, parameters) \
    result(*name) parameters; // NOLINT(bugprone-macro-parentheses)
    CALLED(DECLARE)
    int (*is_finalizing)(void);
    void **ordinary_error;
    struct interpreter interpreter;
};

static const struct api *_Atomic api; /* NULL unless there is an interpreter that we know */
static _Atomic uintptr_t home;        /* an address in the interpreter, known or not */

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

static bool find_functions(struct api *found, void *handle, const struct interpreter_layout *layout)
{
    dlsym_function *find = libc_dlsym();
    bool whole = true;
#define FIND(result, name, parameters) whole &= (found->name = find(handle, #name)) != NULL;
    CALLED(FIND)
    found->is_finalizing =
        find(handle, layout->minor < 13 ? "_Py_IsFinalizing" : "Py_IsFinalizing");
    found->ordinary_error = (void **)find(handle, "PyExc_Exception");
    found->interpreter = (struct interpreter){layout, find(handle, "PyCode_Type"),
                                              find(handle, "PyUnstable_InterpreterFrame_GetLasti")};
    /* Until 3.13, a build that traces references has larger objects. */
    bool is_usual =
        find(handle, "_PyRuntime") && (layout->minor >= 13 || !find(handle, "_Py_ForgetReference"));
    return whole && is_usual && found->is_finalizing && found->ordinary_error &&
           found->interpreter.code_type && (layout->minor < 12 || found->interpreter.byte_index_of);
}

static void say_unknown(const char *version)
{
    struct message message = {0};
    message_line(&message, "stacks have native frames only: this Python (");
    message_add_user_text(&message, version, strcspn(version, " "));
    message_add(&message, ") is not a usual build of CPython 3.10 to 3.14");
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
    struct api *found = version_of && !home ? malloc(sizeof *found) : NULL;
    if (found) {
        char version[256];
        copy_version(version_of, version, sizeof version);
        const struct interpreter_layout *layout = layout_of(version);
        bool is_known = layout && find_functions(found, handle, layout);
        const struct api *none = NULL;
        if (!is_known || !atomic_compare_exchange_strong(&api, &none, found))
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
    void *handle = dlopen(module->name, RTLD_LAZY | RTLD_NOLOAD);
    if (handle)
        look_through(handle, true);
}

bool python_runtime_is_in(const struct module *module)
{
    return modules_holds(module, home);
}

/*
 * At exit the interpreter frees the frames of daemon threads, even those that are in a call without
 * the GIL. Before that it runs atexit's callbacks, and ours waits for the threads that are reading.
 */

static atomic_uint readers;
static atomic_bool is_leaving;

static void *await_readers(void *self, void *no_arguments)
{
    is_leaving = true;
    /* In a forked child nothing is watched, and the readers did not come along. */
    uint64_t deadline = clock_now() + SECOND;
    while (readers > 0 && watch_is_on() && clock_now() < deadline)
        clock_sleep(10 * MICROSECOND);
    return api->PyBool_FromLong(true);
}

/* Runs on the main thread, as a signal's handler would, and at the latest just before atexit's. */
static int register_at_exit(void *unused)
{
    enum {
        METH_NOARGS = 4
    };
    static const struct method method = {"gpupool_await_readers", await_readers, METH_NOARGS, NULL};

    void *module = api->PyImport_ImportModule("atexit");
    void *callback = module ? api->PyCFunction_NewEx(&method, NULL, NULL) : NULL;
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
static void guard_exit(void)
{
    static atomic_bool guarded;
    if (!guarded && !atomic_exchange(&guarded, true))
        guarded = api->Py_AddPendingCall(register_at_exit, NULL) == 0;
}

const struct interpreter *python_runtime_enter(const void **thread_state)
{
    if (!api)
        return NULL;
    readers++;
    bool may_read = (is_main_thread() || !is_leaving) && !api->is_finalizing();
    *thread_state = may_read ? api->PyGILState_GetThisThreadState() : NULL;
    if (!*thread_state) {
        python_runtime_leave();
        return NULL;
    }
    if (!is_main_thread())
        guard_exit();
    return &api->interpreter;
}

void python_runtime_leave(void)
{
    readers--;
}

bool python_runtime_may_hold_gil(void)
{
    return api ? !api->is_finalizing() && api->PyGILState_Check() : home != 0;
}
