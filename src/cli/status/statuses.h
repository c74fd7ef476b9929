/* The status files of the user's processes on this machine. */
#pragma once

#include <dirent.h>

#include "base/size.h"
#include "cli/analysis/job.h"

/* A process writes two a second, but its thread may first have to wait for a neighbour's sake. */
enum {
    STATUSES_MOST_SECONDS_APART = 5
};

struct statuses {
    struct status {
        char *name;
        struct job job; /* finished, and of one process */
    } *of;              /* by rank and pid */
    size_t count;
    int folder;   /* the one that was checked, or -1 */
    DIR *listing; /* which owns it */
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
