#include "transfer/workers.h"

#include <linux/futex.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"

/* Longer than most gaps between the copies of a run, in which waking up would cost more. */
#define LINGER (500 * MICROSECOND)
#define SLEEP_BEFORE_ENDING SECOND
#define BETWEEN_READINGS (2 * MILLISECOND)

/* Several times as long as a part takes, and far shorter than the scheduler's time slice. */
#define PATIENCE (100 * MICROSECOND)
#define TIME_TO_SEE_PROGRESS (10 * MICROSECOND)

enum {
    MOST_JOBS = 8
};

/* Parts are numbered through all its uses, so a worker that was delayed cannot claim an old one. */
struct workers_job {
    _Alignas(CACHE_LINE) _Atomic uint64_t claimed;
    _Atomic uint64_t offered;
    uint64_t first_part;
    void (*do_part)(void *argument, size_t part);
    void *argument;
    _Alignas(CACHE_LINE) atomic_bool is_open;
    uint64_t waiting_since; /* the caller's */
};

enum worker_state {
    ABSENT,
    ASLEEP,
    AWAKE
};

struct worker {
    _Alignas(CACHE_LINE) _Atomic uint32_t state; /* a futex */
    _Atomic pid_t id;
    _Atomic clockid_t cpu_clock;
    atomic_bool was_moved;
    _Alignas(CACHE_LINE) struct workers_job *_Atomic job; /* from before a claim until it is done */
};

static struct workers_job jobs[MOST_JOBS];
static struct worker workers[WORKERS_MOST];
static atomic_uint wanted;
static atomic_uint most_ever_wanted;
static _Atomic uint64_t time_run;
static _Atomic uint64_t time_waited;

static bool has_parts(const struct workers_job *job)
{
    return job->claimed < job->offered;
}

static bool claim_and_do_part(struct workers_job *job)
{
    uint64_t part = job->claimed;
    do {
        if (part >= job->offered)
            return false;
    } while (!atomic_compare_exchange_weak(&job->claimed, &part, part + 1));
    job->do_part(job->argument, part - job->first_part);
    return true;
}

/* A worker's side. */

static void *run(void *argument);

static void rouse(struct worker *worker)
{
    uint32_t state = worker->state;
    if (state == AWAKE || !atomic_compare_exchange_strong(&worker->state, &state, AWAKE))
        return;
    if (state == ASLEEP) {
        syscall(SYS_futex, &worker->state, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
    } else if (!thread_start(run, worker)) {
        worker->state = ABSENT;
        wanted = (unsigned)(worker - workers);
    }
}

static bool help_with_a_part(struct worker *self)
{
    for (size_t i = 0; i < MOST_JOBS; i++) {
        struct workers_job *job = &jobs[i];
        if (!has_parts(job))
            continue;
        self->job = job;
        bool helped = claim_and_do_part(job);
        self->job = NULL;
        if (helped)
            return true;
    }
    return false;
}

struct worker_times {
    uint64_t time;
    uint64_t ran;
    long preemptions;
};

static struct worker_times read_times(void)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_THREAD, &usage);
    return (struct worker_times){clock_now(), clock_read(CLOCK_THREAD_CPUTIME_ID), usage.ru_nivcsw};
}

/* Without a preemption, the time in which it did not run went on waiting for pages. */
static void add_times_since(struct worker_times *last)
{
    struct worker_times now = read_times();
    uint64_t ran = now.ran - last->ran;
    time_run += ran;
    if (now.preemptions != last->preemptions && now.time - last->time > ran)
        time_waited += now.time - last->time - ran;
    *last = now;
}

static void help_while_there_is_work(struct worker *self)
{
    struct worker_times last = read_times();
    uint64_t now = last.time;
    for (uint64_t last_part = now;
         now - last_part < LINGER && self < workers + wanted && !self->was_moved;) {
        bool helped = help_with_a_part(self);
        if (!helped)
            sched_yield();
        now = clock_now();
        last_part = helped ? now : last_part;
        if (now - last.time > BETWEEN_READINGS)
            add_times_since(&last);
    }
    add_times_since(&last);
}

/* False where nobody has roused it in time, and the thread is to end. */
static bool sleep_until_roused(struct worker *self)
{
    struct timespec longest = clock_timespec(SLEEP_BEFORE_ENDING);
    self->state = ASLEEP;
    syscall(SYS_futex, &self->state, FUTEX_WAIT_PRIVATE, ASLEEP, &longest, NULL, 0);
    return !atomic_compare_exchange_strong(&self->state, &(uint32_t){ASLEEP}, ABSENT);
}

/* The program may lock a page during a copy, for its handler. A blocked fault would kill it. */
static void let_faults_through(void)
{
    sigset_t faults;
    sigemptyset(&faults);
    sigaddset(&faults, SIGSEGV);
    sigaddset(&faults, SIGBUS);
    pthread_sigmask(SIG_UNBLOCK, &faults, NULL);
}

static void *run(void *argument)
{
    struct worker *self = argument;
    clockid_t cpu_clock = CLOCK_MONOTONIC;
    pthread_setname_np(pthread_self(), "gpupool-copy");
    /* So that waking up never takes a CPU from a running thread. */
    sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
    let_faults_through();
    pthread_getcpuclockid(pthread_self(), &cpu_clock);
    self->cpu_clock = cpu_clock;
    self->id = (pid_t)syscall(SYS_gettid);
    do {
        self->was_moved = false;
        for (unsigned i = 0; i < wanted; i++)
            rouse(&workers[i]);
        help_while_there_is_work(self);
    } while (sleep_until_roused(self));
    return NULL;
}

/* The caller's side. */

void workers_set_count(unsigned count)
{
    if (count > most_ever_wanted)
        most_ever_wanted = count;
    wanted = count;
}

/* The caller rouses only one, who rouses the rest. */
bool workers_rouse(void)
{
    for (unsigned i = 0; i < wanted; i++) {
        if (workers[i].state != AWAKE) {
            rouse(&workers[i]);
            break;
        }
    }
    return wanted > 0;
}

struct thread_times workers_times(void)
{
    return (struct thread_times){time_run, time_waited};
}

struct workers_job *workers_open(void)
{
    for (struct workers_job *job = jobs; job < jobs + MOST_JOBS; job++)
        if (!atomic_exchange(&job->is_open, true))
            return job;
    return NULL;
}

static bool is_running(const struct worker *worker)
{
    uint64_t ran = clock_read(worker->cpu_clock);
    for (uint64_t end = clock_now() + TIME_TO_SEE_PROGRESS; clock_now() < end;)
        continue;
    return clock_read(worker->cpu_clock) != ran;
}

/*
 * A part cannot be taken from a worker that has lost its CPU, because the worker would go on
 * writing later. So the caller moves it to the caller's own CPU, and sleeps while it finishes the
 * part.
 */
static void lend_cpu_to(struct worker *worker, const struct workers_job *job)
{
    cpu_set_t home;
    cpu_set_t here;
    pid_t id = worker->id;
    CPU_ZERO(&here);
    CPU_SET((size_t)sched_getcpu(), &here);
    if (sched_getaffinity(id, sizeof home, &home) != 0 || worker->job != job)
        return;
    worker->was_moved = true;
    sched_setaffinity(id, sizeof here, &here);
    /* It stays where it is, and the scheduler finds it an idle CPU when it is next roused. */
    sched_setaffinity(id, sizeof home, &home);
    clock_sleep(TIME_TO_SEE_PROGRESS);
}

static void wait_a_moment(struct workers_job *job)
{
    uint64_t now = clock_now();
    if (!job->waiting_since)
        job->waiting_since = now;
    if (now - job->waiting_since < PATIENCE)
        return;
    for (struct worker *worker = workers; worker < workers + most_ever_wanted; worker++)
        if (worker->job == job && !is_running(worker))
            lend_cpu_to(worker, job);
    job->waiting_since = 0;
}

void workers_assist(struct workers_job *job)
{
    if (claim_and_do_part(job))
        job->waiting_since = 0;
    else
        wait_a_moment(job);
}

void workers_finish(struct workers_job *job)
{
    while (has_parts(job))
        workers_assist(job);
    for (struct worker *worker = workers; worker < workers + most_ever_wanted; worker++)
        while (worker->job == job)
            wait_a_moment(job);
}

void workers_assign(struct workers_job *job, void (*do_part)(void *argument, size_t part),
                    void *argument)
{
    workers_finish(job);
    job->first_part = job->offered;
    job->do_part = do_part;
    job->argument = argument;
}

void workers_offer(struct workers_job *job, size_t parts)
{
    job->offered += parts;
    job->waiting_since = 0;
    workers_rouse();
}

void workers_close(struct workers_job *job)
{
    job->claimed = job->offered;
    workers_finish(job);
    job->is_open = false;
}
