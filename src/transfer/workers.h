/* One memcpy, shared among threads. For one caller at a time, who works with the helpers. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Starts helpers until there are that many threads with the caller. Gives how many there are. */
unsigned workers_start(unsigned threads);

struct workers_job {
    char *to;
    const char *from;
    size_t size;
    bool past_cache; /* for a target that is far larger than the processor's caches */
};

/* The helpers set to work, and the caller is free until it finishes the job. */
void workers_begin(struct workers_job job);

/* Does nothing where there is no job. */
void workers_finish(void);
