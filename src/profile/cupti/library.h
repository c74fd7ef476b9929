/* Finding and loading CUPTI, which gpupool is not linked to. */
#pragma once

#include "driver/abi.h"

#include <cupti.h>

#define CUPTI_CALLED(X)                  \
    X(cuptiActivityDisable)              \
    X(cuptiActivityEnable)               \
    X(cuptiActivityFlushAll)             \
    X(cuptiActivityGetNextRecord)        \
    X(cuptiActivityGetNumDroppedRecords) \
    X(cuptiActivityRegisterCallbacks)    \
    X(cuptiEnableCallback)               \
    X(cuptiGetDeviceId)                  \
    X(cuptiGetTimestamp)                 \
    X(cuptiGetVersion)                   \
    X(cuptiSubscribe)                    \
    X(cuptiUnsubscribe)

extern struct cupti_library {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is being declared
#define MEMBER(symbol) __typeof__(symbol) *symbol;
    CUPTI_CALLED(MEMBER)
#undef MEMBER
} cupti;

/* Fills `cupti`, from a copy that is no newer than the driver. False where there is none. */
bool cupti_library_load(int driver_version);

/* Whether the program has loaded a profiler that brings its own copy, as Triton's Proton does. */
bool cupti_library_is_spoken_for(void);

/* A second copy cannot start after ours has. Gives our copy's function in its place, if it can. */
void *cupti_library_prefer_ours(const char *symbol, void *found);

/* What code at `caller` would bind to without us, or NULL. With no caller, any loaded copy's. */
void *cupti_library_behind(const char *symbol, const void *caller);
