/*
 * The process's present state, for `gpupool top` and for whoever survives it. The file is a short
 * summary log that is replaced whole, so that no reader can hold the process up. Hold no lock.
 */
#pragma once

#include "base/clock.h"

#define STATUS_INTERVAL (500 * MILLISECOND)

/* Once, after the process has joined its neighbours. Without it the others do nothing. */
void status_file_start(void);

/* Unless that has been done within the time. Keeps errno, and is not a cancellation point. */
void status_file_write(uint64_t unless_within);

/* For good, as the process ends normally. A signal's handler may call it. */
void status_file_remove(void);
