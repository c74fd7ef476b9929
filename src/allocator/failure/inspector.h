/*
 * Calls the inspector, the Python in src/inspector. Each call runs on a thread of its own, which
 * has none of the program's signal handlers, trace functions or PyTorch modes. The caller waits for
 * a few seconds at most, and must not hold the GIL. Make one call at a time.
 */
#pragma once

#include <pthread.h>

#include "profile/verdict/verdict.h"

/* A number for the last error that nothing caught, where that is of memory; or 0. */
uint64_t inspector_uncaught_error(void);

/* Whether the thread is in an except block, or the like, for an error of memory. */
bool inspector_sees_handling(pthread_t thread);

/* Whether Python is running a console or a notebook. */
bool inspector_sees_console(void);

/* Whether the uncaught error, or one that the thread is handling, is JAX's. Then it gives these
 * two. */
bool inspector_find_jaxs_request(pthread_t thread, uint32_t *device, uint64_t *size);

/* Where the thread is not raising the error just now, its calls are read from the traceback. */
void inspector_examine(struct shortage *shortage, pthread_t thread, bool is_raising);
