/*
 * When the user is told of a failure, and how fully. In Python that depends on what becomes of the
 * error, so it is followed until it has ended the program, reached a console, or been handled.
 */
#pragma once

#include "allocator/failure/record.h"

/* Records it first, as record_failure does. It takes no GIL. */
void announce_failure(struct device *device, struct event refusal, const struct call_site *caller,
                      const struct attempt *attempt);

/* PyTorch is about to raise some error on this thread. */
void announce_note_raise(void);

/* Has Python's exit look for an error of which gpupool has not heard, as JAX's are. */
void announce_watch_for_jax(void);

/* Says what is still unsaid. The second is for _exit, which a signal's handler may call. */
void announce_at_exit(int status);
void announce_at_abrupt_exit(int status);

/* The last failure, inspected now if it has not been. False where there is none. Hold no GIL. */
bool announce_last_failure(struct failure_record *failure);
