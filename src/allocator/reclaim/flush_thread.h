/*
 * The short-lived thread that has one framework empty its cache. It may wait for the GIL or the
 * framework's lock for as long as it takes, since whoever wants the memory only watches it.
 */
#pragma once

#include "profile/live/call_site.h"

enum flush_state {
    FLUSH_NONE,
    FLUSH_STARTING,
    FLUSH_READY, /* it holds the GIL, and waits for flush_thread_proceed or flush_thread_cancel */
    FLUSH_RUNNING,
    FLUSH_CANCELLED
};

/* For one watcher at a time. False where the framework's last thread has not ended. */
bool flush_thread_start(enum framework framework, int ordinal);
enum flush_state flush_thread_state(enum framework framework);
void flush_thread_proceed(enum framework framework);

/* Does nothing to one that is running. */
void flush_thread_cancel(enum framework framework);

/* Whether the caller is such a thread. */
bool flush_thread_is_current(void);
