/*
 * Threads that share a caller's work on host memory. They start when there is work for them, and
 * end a second after the last. The caller works too, so a job ends even if none of them comes.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "host/spare_cpus.h"

#define CACHE_LINE ((size_t)64)

enum {
    WORKERS_MOST = 63
};

void workers_set_count(unsigned count);

/* False where none is wanted, or none can be started. */
bool workers_rouse(void);

struct thread_times workers_times(void);

/* One caller's work, in numbered parts. A part calls no CUDA and takes no lock. */
struct workers_job;

/* NULL where too many are open. */
struct workers_job *workers_open(void);

/* Waits for the parts that were offered before, and numbers the next from 0. */
void workers_assign(struct workers_job *job, void (*do_part)(void *argument, size_t part),
                    void *argument);

void workers_offer(struct workers_job *job, size_t parts);

/* Does one part, or else waits a moment for those that are under way. */
void workers_assist(struct workers_job *job);

/* Until every part that was offered is done. */
void workers_finish(struct workers_job *job);

/* Parts that nobody has begun are dropped. Afterwards no worker touches the job's memory. */
void workers_close(struct workers_job *job);
