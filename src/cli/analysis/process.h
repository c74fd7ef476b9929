/* What the log of one process adds up to. */
#pragma once

#include "cli/analysis/account.h"
#include "cli/input/origin.h"

enum {
    PROCESS_MOST_ACCOUNTS = 2 * SETTINGS_MAX_DEVICES
};

struct process {
    struct origin *origin;
    enum settings_mode mode;
    enum settings_free free;
    size_t number; /* in the order of reading */
    uint64_t events;
    uint64_t duration;
    bool ended;
    uint32_t status;
    enum event_state cupti; /* the last that it was in */
    uint64_t cupti_since;
    uint64_t dropped_copies;
    bool is_status;  /* of a process that had not ended, and whole */
    uint64_t age;    /* of that status, in seconds */
    bool is_stale;   /* the process runs, but has written no status of late */
    const char *run; /* the mark that `gpupool run` gave that process, or NULL */
    bool label_has_pid;
    bool has_partial_copy; /* another log had a part of the same process */
    size_t newer;          /* of the processes read, those that began no earlier */
    size_t thinning;       /* that its curves have had */
    struct account
        *accounts[PROCESS_MOST_ACCOUNTS]; /* each device's, then its pinned one; or NULL */
};

/* The wall time of its last event. */
static inline uint64_t process_last_seen(const struct process *process)
{
    uint64_t began = process->origin->wall_time;
    return began + process->duration < began ? UINT64_MAX : began + process->duration;
}

void process_clear(struct process *process);

/* Whether two logs are of one process, as a file and its copy are. */
bool process_is_same(const struct process *a, const struct process *b);

/* Adds to the labels of those that share one, until each has its own. */
void process_label_apart(struct process *processes, size_t count);
