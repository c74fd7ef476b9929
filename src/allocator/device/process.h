/* Whether gpupool takes part in this process: start-up, settings and fork. */
#pragma once

#include <stdatomic.h>

#include "base/settings.h"

/*
 * Starts up at the first call. False where every call is to go straight to the driver: under
 * GPUPOOL_MODE=off, on a driver that is too old, where we were loaded too late, and in a child
 * forked after CUDA had started.
 */
bool process_active(void);

/* As process_active, but never starts anything. */
bool process_was_active(void);

/* For exit handlers. False in the child of a vfork or a raw system call too, which no fork handler
 * tells. */
bool process_exits_active(void);

/* Whether the memory behind an address can be replaced, as with mapped segments. */
extern atomic_bool process_moves_memory;

/* Changes with each fork. */
unsigned process_fork_count(void);

/* Valid once the process has been active. */
const struct settings *process_settings(void);

/* Whether gpupool is active and some device has a limit. Starts up as process_active does. */
bool process_has_limit(void);

/* The same for a log, whether or not it could be written. */
bool process_logs(void);

/* Call before taking any lock. A child forked from here on keeps clear of them all. */
void process_note_driver_in_use(void);

/* From here on allocations go to the driver. Blocks already handed out can still be freed. */
void process_stop_pooling(void);
bool process_is_pooling(void);

/* The same, and freed memory may be kept, which it is not in observe mode. */
bool process_is_caching(void);
