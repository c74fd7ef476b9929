/*
 * The process's present state, for `gpupool top` and for whoever survives it. The file is a short
 * summary log that is replaced whole, so that no reader can hold the process up. Hold no lock.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/clock.h"

#define STATUS_INTERVAL (500 * MILLISECOND)

/* Once, after the process has joined its neighbours. Without it the others do nothing. */
void status_file_start(void);

/* Unless that has been done within the time. Keeps errno, and is not a cancellation point. */
void status_file_write(uint64_t unless_within);

/* A signal's handler may call the rest. */

/* As the process ends normally, or execs. False where it had none. The second undoes it. */
bool status_file_remove(void);
void status_file_resume(void);

/*
 * A pool ends its workers with a signal. If it then exits with status 0, nothing has gone wrong, so
 * it removes their files, of which `gpupool run` would tell. exit() does that by itself.
 */
void status_file_note_kill(pid_t pid);
void status_file_remove_killed(int status);
