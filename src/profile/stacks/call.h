/* The CUDA call that this thread is in, which gives its events their `api` and `duration`. */
#pragma once

#include "base/compiler.h"
#include "profile/live/call_site.h"
#include "profile/live/watch.h"
#include "profile/log/queue.h"
#include "profile/log/writer.h"

/* Without CUPTI a hook cannot tell whether the runtime called it, so no call is named. */
void call_name_calls(bool wanted);

void call_end(void);

/* For the runtime's calls, which are outermost: one that never ended gives way. */
void call_begin_afresh(const char *api);

/* Whether call sites have Python's lines, or only the library. */
void call_find_lines(bool wanted);

/*
 * Hold no lock. The stack and the site go with this thread's next allocation or failure. The site
 * lasts until the next of these calls, and is all zero in a process that has no frameworks.
 */
const struct call_site *call_note_stack(void);

/* What that gave last on this thread. */
const struct call_site *call_noted_site(void);

/* As call_note_stack for the site alone, inside a report of PyTorch's. */
const struct call_site *call_note_tensor_site(void);

/* Tells the watchers of an event of the program's call. Only a call's first has its duration. */
void call_log(struct event event);

/* The same for the free of a block whose context has ended, which is no part of a call. */
void call_log_teardown(struct event event);

/* The same, around a free by the driver. */
void call_begin_free(struct pending_free *pending, struct event event);
void call_end_free(struct pending_free *pending, bool happened);

uint32_t call_thread(void);

/* Only while watched. The name must last. False, with no need of call_end, where a call is open. */
bool call_enter_hook(const char *api, bool allocates);

static inline void call_leave_hook(const bool *began)
{
    if (*began)
        call_end();
}

#define CALL_IN_HOOK(api, allocates)                                    \
    __attribute__((cleanup(call_leave_hook), unused)) bool call_began = \
        UNLIKELY(watch_is_on()) && call_enter_hook(api, allocates)

/* One of these opens each hook that frees or allocates. */
#define CALL_OF(api) CALL_IN_HOOK(api, false)
#define ALLOCATION_BY(api) CALL_IN_HOOK(api, true)
