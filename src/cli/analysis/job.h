/* The accounts of all the processes in some logs. */
#pragma once

#include "cli/analysis/account.h"
#include "cli/input/origin.h"

enum {
    JOB_MOST_ACCOUNTS = 2 * SETTINGS_MAX_DEVICES
};

struct process {
    struct origin *origin;
    enum settings_mode mode;
    enum settings_free free;
    uint64_t duration;
    bool ended;
    uint32_t status;
    enum event_state cupti; /* the last that it was in */
    uint64_t cupti_since;
    uint64_t dropped_copies;
    struct account *accounts[JOB_MOST_ACCOUNTS]; /* each device's, then its pinned one; or NULL */
};

/* A GPU, which its processes may know by different ordinals. */
struct card {
    const struct account *first;
    size_t processes;
    uint64_t allocations;
    uint64_t sum_of_peaks_live;
    uint64_t sum_of_peaks_held;
};

/* Starts as all zero, but for the first. */
struct job {
    bool wants_detail;         /* for the page */
    struct process *processes; /* by rank, once finished */
    size_t process_count;
    const struct account **accounts; /* in the same order */
    size_t account_count;
    struct card *cards;
    size_t card_count;
};

/* False, with a line and with the job as it was, unless the whole log can be read. */
bool job_read(struct job *job, const char *path);

/* After the last log. */
void job_finish(struct job *job);
void job_clear(struct job *job);

/*
 * The account whose last unrecovered failure came first, by the wall clock. A process that went on
 * to exit with 0 comes after all others. NULL where every failure was recovered.
 */
const struct account *job_first_failure(const struct job *job);

/* The device account with the most live bytes, or NULL. */
const struct account *job_fullest(const struct job *job);

/* The one that a short report is about: the first to fail, or else the fullest. May be NULL. */
const struct account *job_lead(const struct job *job);

static inline bool job_exited_well(const struct process *process)
{
    return process->ended && process->status == 0;
}
