/* Which processes belong to one run. A log names no run, so their times and ranks must tell. */
#pragma once

#include "cli/analysis/process.h"

/*
 * For processes in order of their starts, and at least one: whether each is the first of a run.
 * The caller frees the list.
 */
bool *runs_find_starts(const struct process *processes, size_t count);
