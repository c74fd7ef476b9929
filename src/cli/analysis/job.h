/* The accounts of all the processes in some logs, by run. */
#pragma once

#include "cli/analysis/cards.h"
#include "cli/analysis/process.h"
#include "cli/input/lines.h"

/* Starts as all zero, but for the first. Once finished, it is the newest run. */
struct job {
    bool wants_detail;         /* for the page */
    struct process *processes; /* by rank, once finished */
    size_t process_count;
    const struct account **accounts; /* in the same order */
    size_t account_count;
    struct card *cards;
    size_t card_count;
    uint64_t began;      /* the wall time, or 0 */
    struct job *earlier; /* the other runs, newest first; they have none of their own */
    size_t earlier_count;
};

/* As reader_read. Where that fails, the job is as it was. */
bool job_read(struct job *job, struct lines *lines);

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
