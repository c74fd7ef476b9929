/* A line on the terminal that shows how far a long read has come. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Starts as all zero. */
struct progress {
    uint64_t due_at;
    bool shown;
};

/* Never where standard error is not a terminal. */
bool progress_is_due(struct progress *progress);

/* The total is 0 where it is not known. */
void progress_show(struct progress *progress, const char *name, uint64_t done, uint64_t total);
void progress_clear(struct progress *progress);
