#include "cli/analysis/job.h"

#include "base/size.h"
#include "cli/common/host.h"
#include "cli/input/reader.h"

static struct process *newest(struct job *job)
{
    return &job->processes[job->process_count - 1];
}

static void begin(void *data, struct origin *origin)
{
    static struct settings settings;
    struct job *job = data;
    origin_settings(origin, &settings);
    *HOST_APPEND(job->processes, job->process_count) =
        (struct process){origin, settings.mode, .free = settings.free};
}

static struct account *account_for(struct job *job, const struct event *event)
{
    bool is_pinned = event->kind == KIND_PINNED;
    struct account **account = &newest(job)->accounts[2 * event->device + is_pinned];
    if (!*account) {
        *account = HOST_NEW(struct account);
        (*account)->device = event->device;
        (*account)->is_pinned = is_pinned;
        (*account)->detail = job->wants_detail ? HOST_NEW(struct detail) : NULL;
    }
    return *account;
}

static void visit(void *data, const struct event *event, struct pairing *pairing)
{
    struct process *process = newest(data);
    process->duration = size_max(process->duration, event->t);
    if (event->type == EVENT_END) {
        process->ended = true;
        process->status = event->status;
    } else if (event->type != EVENT_CUPTI) {
        account_add(account_for(data, event), event, pairing);
    } else if (event->state) {
        process->cupti = event->state;
        process->cupti_since = event->t;
    }
    process->dropped_copies += event->dropped;
}

static void left_live(void *data, const struct event *allocation, struct pairing *pairing)
{
    account_add_left_live(account_for(data, allocation), allocation, pairing);
}

static void keep_only(struct job *job, size_t count)
{
    for (; job->process_count > count; job->process_count--) {
        origin_free(newest(job)->origin);
        for (size_t i = 0; i < JOB_MOST_ACCOUNTS; i++)
            account_free(newest(job)->accounts[i]);
    }
}

bool job_read(struct job *job, const char *path)
{
    size_t count_before = job->process_count;
    bool whole = reader_read(path, &(struct visitor){begin, visit, left_live, .data = job});
    if (!whole)
        keep_only(job, count_before);
    return whole;
}

void job_clear(struct job *job)
{
    keep_only(job, 0);
    free(job->processes);
    free((void *)job->accounts);
    free(job->cards);
}

static int by_rank(const void *first, const void *second)
{
    const struct origin *a = ((const struct process *)first)->origin;
    const struct origin *b = ((const struct process *)second)->origin;
    int order =
        size_compare(a->has_rank ? a->rank : UINT64_MAX, b->has_rank ? b->rank : UINT64_MAX);
    if (order == 0)
        order = size_compare(a->wall_time, b->wall_time);
    return order ? order : size_compare(a->pid, b->pid);
}

static bool is_on(const struct card *card, const struct account *account)
{
    const struct account *known = card->first;
    if (known->uuid && account->uuid)
        return strcmp(known->uuid, account->uuid) == 0;
    return known->device == account->device &&
           strcmp(known->process->origin->host, account->process->origin->host) == 0;
}

static void add_to_card(struct job *job, const struct account *account)
{
    size_t found = 0;
    while (found < job->card_count && !is_on(&job->cards[found], account))
        found++;
    if (found == job->card_count)
        *HOST_APPEND(job->cards, job->card_count) = (struct card){.first = account};
    struct card *card = &job->cards[found];
    card->processes++;
    card->allocations += account->allocations;
    card->sum_of_peaks_live += account->peak_live.bytes;
    card->sum_of_peaks_held += account->peak_held.bytes;
}

static void finish_process(struct job *job, const struct process *process)
{
    for (size_t i = 0; i < JOB_MOST_ACCOUNTS; i++) {
        struct account *account = process->accounts[i];
        if (!account)
            continue;
        account->process = process;
        account_finish(account, process->duration);
        *HOST_APPEND(job->accounts, job->account_count) = account;
        if (!account->is_pinned)
            add_to_card(job, account);
    }
}

void job_finish(struct job *job)
{
    if (job->process_count > 0)
        qsort(job->processes, job->process_count, sizeof *job->processes, by_rank);
    for (size_t i = 0; i < job->process_count; i++)
        finish_process(job, &job->processes[i]);
}

static uint64_t wall_time_of_failure(const struct account *account)
{
    return account->process->origin->wall_time + failures_last_open(&account->failures)->t;
}

static bool fails_before(const struct account *a, const struct account *b)
{
    if (job_exited_well(a->process) != job_exited_well(b->process))
        return job_exited_well(b->process);
    return wall_time_of_failure(a) < wall_time_of_failure(b);
}

const struct account *job_first_failure(const struct job *job)
{
    const struct account *first = NULL;
    for (size_t i = 0; i < job->account_count; i++) {
        const struct account *account = job->accounts[i];
        if (account->failures.open_count > 0 && (!first || fails_before(account, first)))
            first = account;
    }
    return first;
}

const struct account *job_fullest(const struct job *job)
{
    const struct account *fullest = NULL;
    for (size_t i = 0; i < job->account_count; i++) {
        const struct account *account = job->accounts[i];
        if (!account->is_pinned &&
            (!fullest || account->peak_live.bytes > fullest->peak_live.bytes))
            fullest = account;
    }
    return fullest;
}

const struct account *job_lead(const struct job *job)
{
    return job_first_failure(job) ? job_first_failure(job) : job_fullest(job);
}
