/* The status files of the user's processes on this machine. */
#pragma once

#include "base/size.h"
#include "cli/analysis/job.h"

struct statuses {
    struct status {
        char *path;
        struct job job; /* finished, and of one process */
    } *of;              /* by rank and pid */
    size_t count;
};

/* Those of living processes, or else of dead ones. What is cut or foreign is passed over. */
struct statuses statuses_read(bool living);
void statuses_clear(struct statuses *statuses);

static inline const struct process *status_process(const struct status *status)
{
    return status->job.processes;
}

/* Adds the living process with that pid, and those that it has started. Gives their number. */
size_t statuses_read_family(struct job *job, unsigned pid);
