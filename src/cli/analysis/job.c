#include "cli/analysis/job.h"

#include "base/size.h"
#include "cli/analysis/caching.h"
#include "cli/analysis/runs.h"
#include "cli/common/host.h"
#include "cli/input/reader.h"

static struct process *newest(struct job *job)
{
    return &job->processes[job->process_count - 1];
}

/*
 * The more processes share the page, the fewer points each curve gets. Those that began after this
 * one in the newest run are sure to share it, so its curves can be thinned before the last is read.
 */
static void thin(struct process *process)
{
    size_t thinning = detail_thinning(process->newer);
    if (thinning == process->thinning)
        return;
    process->thinning = thinning;
    for (size_t i = 0; i < PROCESS_MOST_ACCOUNTS; i++)
        if (process->accounts[i])
            detail_thin(process->accounts[i]->detail, thinning);
}

static void begin(void *data, struct origin *origin)
{
    static struct settings settings;
    struct job *job = data;
    origin_settings(origin, &settings);
    size_t number = job->process_count;
    *HOST_APPEND(job->processes, job->process_count) =
        (struct process){origin, settings.mode, settings.free, .number = number};
    for (size_t i = 0; job->wants_detail && i + 1 < job->process_count; i++) {
        struct process *other = &job->processes[i];
        (other->origin->wall_time <= origin->wall_time ? other : newest(job))->newer++;
        thin(other);
    }
}

static struct account *account_for(struct job *job, const struct event *event)
{
    bool is_pinned = event->kind == KIND_PINNED;
    struct account **account = &newest(job)->accounts[2 * event->device + is_pinned];
    if (!*account) {
        *account = HOST_NEW(struct account);
        (*account)->device = event->device;
        (*account)->is_pinned = is_pinned;
        (*account)->is_summary = newest(job)->origin->is_summary;
        (*account)->stacks = newest(job)->origin->stacks;
        (*account)->levels.is_coarse = true;
        (*account)->detail = job->wants_detail ? HOST_NEW(struct detail) : NULL;
    }
    return *account;
}

static void visit(void *data, const struct event *event, struct pairing *pairing)
{
    struct process *process = newest(data);
    process->events++;
    process->duration = size_max(process->duration, event->t);
    if (event->type == EVENT_END) {
        process->ended = true;
        process->status = event->status;
    } else if (event->type == EVENT_STATUS) {
        process->is_status = true;
        process->run = event->name ? stacks_keep_name(process->origin->stacks, event->name) : NULL;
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
    for (; job->process_count > count; job->process_count--)
        process_clear(newest(job));
}

bool job_read(struct job *job, struct lines *lines)
{
    size_t count_before = job->process_count;
    bool whole = reader_read(lines, &(struct visitor){begin, visit, left_live, .data = job});
    if (!whole)
        keep_only(job, count_before);
    return whole;
}

static void clear_run(struct job *run)
{
    keep_only(run, 0);
    free(run->processes);
    free((void *)run->accounts);
    cards_free(run->cards, run->card_count);
}

void job_clear(struct job *job)
{
    clear_run(job);
    for (size_t i = 0; i < job->earlier_count; i++)
        clear_run(&job->earlier[i]);
    free(job->earlier);
}

/* Of the copies of one log, the fullest comes first. */
static int by_start(const void *first, const void *second)
{
    const struct process *a = first;
    const struct process *b = second;
    int order = size_compare(a->origin->wall_time, b->origin->wall_time);
    if (order == 0)
        order = size_compare(b->events, a->events);
    return order ? order : size_compare(a->number, b->number);
}

static void drop_copies(struct job *job)
{
    size_t kept = 0;
    for (size_t i = 0; i < job->process_count; i++) {
        struct process *process = &job->processes[i];
        struct process *original = NULL;
        for (size_t j = kept; j > 0 && !original; j--) {
            struct process *earlier = &job->processes[j - 1];
            if (earlier->origin->wall_time != process->origin->wall_time)
                break;
            original = process_is_same(earlier, process) ? earlier : NULL;
        }
        if (original) {
            original->has_partial_copy |= process->events != original->events;
            process_clear(process);
        } else {
            job->processes[kept++] = *process;
        }
    }
    job->process_count = kept;
}

static int by_rank(const void *first, const void *second)
{
    const struct origin *a = ((const struct process *)first)->origin;
    const struct origin *b = ((const struct process *)second)->origin;
    int order =
        size_compare(a->has_rank ? a->rank : UINT64_MAX, b->has_rank ? b->rank : UINT64_MAX);
    if (order == 0)
        order = size_compare(a->local_rank, b->local_rank);
    if (order == 0)
        order = size_compare(a->wall_time, b->wall_time);
    return order ? order : size_compare(a->pid, b->pid);
}

static void finish_process(struct job *job, const struct process *process)
{
    for (size_t i = 0; i < PROCESS_MOST_ACCOUNTS; i++) {
        struct account *account = process->accounts[i];
        if (!account)
            continue;
        account->process = process;
        account_finish(account, process->duration);
        stacks_set_detail(account->stacks, caching_detail(account));
        *HOST_APPEND(job->accounts, job->account_count) = account;
        if (!account->is_pinned)
            cards_add(&job->cards, &job->card_count, account);
    }
}

/* From processes that are in order of their starts. */
static struct job run_of(const struct process *processes, size_t count)
{
    struct job run = {.processes = host_must(calloc(count, sizeof *processes)),
                      .process_count = count,
                      .began = processes->origin->wall_time};
    memcpy(run.processes, processes, count * sizeof *processes);
    qsort(run.processes, count, sizeof *processes, by_rank);
    process_label_apart(run.processes, count);
    for (size_t i = 0; i < count; i++)
        finish_process(&run, &run.processes[i]);
    cards_finish(run.cards, run.card_count);
    return run;
}

void job_finish(struct job *job)
{
    if (job->process_count == 0)
        return;
    qsort(job->processes, job->process_count, sizeof *job->processes, by_start);
    drop_copies(job);
    struct process *all = job->processes;
    size_t count = job->process_count;
    bool *starts = runs_find_starts(all, count);
    for (size_t end = count, first = count; first-- > 0;) {
        if (!starts[first])
            continue;
        struct job run = run_of(all + first, end - first);
        *(end == count ? job : HOST_APPEND(job->earlier, job->earlier_count)) = run;
        end = first;
    }
    free(starts);
    free(all);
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
