/* The real driver's entry points. Nothing here takes a lock, because the loader has its own. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "base/compiler.h"
#include "base/lock.h"
#include "driver/abi.h"
#include "driver/entry_points.h"

enum driver_entry {
#define ENTRY(symbol, ...) ENTRY_##symbol,
    DRIVER_HOOKED(ENTRY) DRIVER_CALLED(ENTRY) DRIVER_ENTRY_COUNT
#undef ENTRY
};

/* Finds the entry points of a driver that the program has loaded. False where it has none. */
bool driver_attach(void);

/* The same, but loads the driver where need be. */
bool driver_load(void);

/* Whether the loader looks in gpupool before glibc and the driver, so that the hooks see all. */
bool driver_is_behind_us(void);

/* Whether another library's dlsym comes before ours. This one needs no driver. */
bool driver_may_be_hidden(void);

/* Its path, if it keeps look-ups from us; or NULL. Our dlsym notes each one that it does see. */
const char *driver_hidden_by(void);
void driver_note_lookup(void);

extern void *_Atomic driver_entries[DRIVER_ENTRY_COUNT];

/* What we call for an entry: a later interposer's function, or else the driver's. May be NULL. */
static inline void *driver_function(enum driver_entry entry)
{
    return atomic_load_explicit(&driver_entries[entry], memory_order_relaxed);
}

#define DRIVER_HAS(symbol) (driver_function(ENTRY_##symbol) != NULL)

extern THREAD_LOCAL unsigned driver_call_depth;

/* DRIVER(cuMemFree_v2, address) calls the real function, with its arguments type-checked. */
#define DRIVER(symbol, ...)                                                                     \
    ({                                                                                          \
        __auto_type driver_callee = (__typeof__(symbol) *)driver_function(ENTRY_##symbol);      \
        LIKELY(driver_callee) ? (driver_calling(), driver_returned(driver_callee(__VA_ARGS__))) \
                              : CUDA_ERROR_NOT_SUPPORTED;                                       \
    })

static inline void driver_calling(void)
{
    ASSERT_MAY_BLOCK();
    driver_call_depth++;
}

static inline CUresult driver_returned(CUresult result)
{
    driver_call_depth--;
    return result;
}

/* For a callback: whether we called the driver, and not code that went round the hooks. */
static inline bool driver_is_in_our_call(void)
{
    return driver_call_depth > 0;
}

/* Its name without a variant's suffix, as cuGetProcAddress takes it. */
const char *driver_procedure_name(enum driver_entry hooked);

/* The driver's own export of that name, never an interposer's. */
void *driver_own_function(enum driver_entry entry);

/* Whether code at `caller` belongs to the interposer that we pass this entry on to. */
bool driver_forwards_to(enum driver_entry entry, const void *caller);

/* A handle may outlive a reset, but the id does not. */
bool driver_context_lives(CUcontext context, unsigned long long id);

/* Makes a context current for a few calls. After a failure, leaving does nothing. */
CUresult driver_enter_context(CUcontext context, bool *pushed);
void driver_leave_context(bool pushed);

/* For IN_RELAXED_MODE. */
CUstreamCaptureMode driver_relax_capture_mode(void);
void driver_restore_capture_mode(CUstreamCaptureMode mode);

/*
 * The value of `calls`, made so that they cannot invalidate a capture that forbids "unsafe" calls.
 * It goes around those that we make on our own account.
 */
#define IN_RELAXED_MODE(calls)                                          \
    ({                                                                  \
        CUstreamCaptureMode program_mode = driver_relax_capture_mode(); \
        __auto_type relaxed_value = (calls);                            \
        driver_restore_capture_mode(program_mode);                      \
        relaxed_value;                                                  \
    })

/* Queries an event, or waits for it, in relaxed mode. */
CUresult driver_check_event(CUevent event, bool wait);

/* The same, in the caller's mode, for a new event behind all of the current context's work. */
CUresult driver_check_all_work(CUcontext current, unsigned event_flags, bool wait);

/* By all processes, on the current context's card. Zero where the driver does not say. */
size_t driver_used_on_card(void);
