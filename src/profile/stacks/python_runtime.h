/* The process's CPython, if it has one, and when it may be called or its frames read. */
#pragma once

#include <stddef.h>

#include "profile/stacks/modules.h"
#include "profile/stacks/python_api.h"

/* Offsets in CPython's structures, from its headers. They stay put within a minor version. */
struct interpreter_layout {
    unsigned minor;
    bool is_free_threaded;
    struct {
        size_t frame;    /* in the thread's state */
        bool has_cframe; /* that leads first to a structure on the C stack */
        size_t frame_in_cframe;
    } thread;
    struct {
        size_t code;
        size_t previous;
        size_t instruction;
        size_t owner; /* from 3.11 */
    } frame;
    struct {
        size_t first_line;
        size_t file;
        size_t name;
        size_t line_table;
        size_t first_traceable; /* from 3.11 */
        size_t bytecode;        /* in 3.11 */
        size_t version;         /* from 3.12 */
    } code;
    size_t object_header;
    struct {
        unsigned kind_bit;
        size_t ascii_header;
        size_t compact_header;
    } string;
};

struct interpreter {
    const struct interpreter_layout *layout;
    const void *code_type;
    int (*byte_index_of)(const void *frame); /* from 3.12 */
};

/* These two call the loader, so hold no lock. The first says whether there is any interpreter. */
bool python_runtime_look_in_process(bool warns_if_unknown);
void python_runtime_look_in(const struct module *module);

bool python_runtime_is_in(const struct module *module);

/* NULL where there is none that can be called. Only a thread that has the GIL may use it as it is.
 */
const struct python_api *python_runtime_api(void);

/* Whether there is an interpreter whose frames we cannot read. */
bool python_runtime_is_unreadable(void);

/*
 * NULL, with no need to leave, where this thread has no Python state. Otherwise the interpreter
 * keeps that state until python_runtime_leave. Never takes the GIL.
 */
const struct interpreter *python_runtime_enter(const void **thread_state);
void python_runtime_leave(void);

/* Has a thread of the program's prepare the interpreter's exit for the two below. It never waits.
 */
void python_runtime_guard_exit(void);

/* The same, and the method is then called as the exit begins, with calls still allowed. */
bool python_runtime_call_at_exit(const struct python_method *method);

/* Needs the GIL. It runs no bytecode, so no other thread can fork before it has returned. */
bool python_runtime_call_in_forked_child(const struct python_method *method);

/* NULL, with no need to end, where there is no interpreter or it is exiting. Its exit then waits.
 */
const struct python_api *python_runtime_begin_calls(void);
void python_runtime_end_calls(void);

/*
 * For a thread of our own, while calls have been begun. Any error that the function leaves is
 * dropped. It is not called where the thread cannot enter Python.
 */
void python_runtime_call_with_gil(void (*function)(void *argument), void *argument);

/* Of the calling thread. */
bool python_runtime_may_hold_gil(void);
