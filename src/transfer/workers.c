#include "transfer/workers.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include "base/clock.h"
#include "base/lock.h"
#include "base/size.h"
#include "base/thread.h"

/* Small, so that no thread is left waiting long for another's last one. */
#define PART (64 * KIB)
#define CACHE_LINE ((size_t)64)

/* Longer than the gap between the pieces of a copy, in which waking up would cost as much. */
#define LINGER (200 * MICROSECOND)

/* Parts are numbered through all jobs. The job stays as it is while any of its parts is undone. */
static struct {
    _Alignas(CACHE_LINE) _Atomic uint64_t claimed;
    _Alignas(CACHE_LINE) _Atomic uint64_t done;
    _Alignas(CACHE_LINE) _Atomic uint64_t offered;
    uint64_t first_part;
    struct workers_job job;
    atomic_uint asleep;
} workers;

static struct lock sleep_lock = LOCK_INITIALIZER(LOCK_COPY_WORKERS);
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER;

/* memcpy does this by itself for large sizes, but it sees only one part. */
static void copy_past_cache(char *to, const char *from, size_t size)
{
    size_t at = 0;
#ifdef __x86_64__
    at = size_min(-(uintptr_t)to % CACHE_LINE, size);
    memcpy(to, from, at);
    for (size_t end = at + size_round_down(size - at, CACHE_LINE); at < end; at += sizeof(__m128i))
        _mm_stream_si128((__m128i *)(to + at), _mm_loadu_si128((const __m128i *)(from + at)));
    _mm_sfence();
#endif
    memcpy(to + at, from + at, size - at);
}

static bool copy_a_part(void)
{
    uint64_t part = workers.claimed;
    do {
        if (part >= workers.offered)
            return false;
    } while (!atomic_compare_exchange_weak(&workers.claimed, &part, part + 1));

    size_t at = (part - workers.first_part) * PART;
    size_t size = size_min(PART, workers.job.size - at);
    if (workers.job.past_cache)
        copy_past_cache(workers.job.to + at, workers.job.from + at, size);
    else
        memcpy(workers.job.to + at, workers.job.from + at, size);
    workers.done++;
    return true;
}

/* The caller wakes one helper, who wakes the rest. */
static void sleep_until_there_is_work(void)
{
    lock_take(&sleep_lock);
    workers.asleep++;
    while (workers.claimed == workers.offered)
        pthread_cond_wait(&has_work, &sleep_lock.mutex);
    workers.asleep--;
    pthread_cond_broadcast(&has_work);
    lock_release(&sleep_lock);
}

/* Programs fill or track pages from a handler, and a fault that is blocked would kill them. */
static void let_faults_through(void)
{
    sigset_t faults;
    sigemptyset(&faults);
    sigaddset(&faults, SIGSEGV);
    sigaddset(&faults, SIGBUS);
    pthread_sigmask(SIG_UNBLOCK, &faults, NULL);
}

static void *help(void *unused)
{
    pthread_setname_np(pthread_self(), "gpupool-copy");
    let_faults_through();
    for (;;) {
        for (uint64_t last_part = clock_now(); clock_now() - last_part < LINGER;) {
            if (copy_a_part())
                last_part = clock_now();
            else
                sched_yield();
        }
        sleep_until_there_is_work();
    }
    return NULL;
}

unsigned workers_start(unsigned threads)
{
    static unsigned started = 1;
    while (started < threads && thread_start(help, NULL))
        started++;
    return started;
}

void workers_begin(struct workers_job job)
{
    workers.job = job;
    workers.first_part = workers.offered;
    workers.offered += size_round_up(job.size, PART) / PART;
    if (workers.asleep == 0)
        return;
    lock_take(&sleep_lock);
    pthread_cond_signal(&has_work);
    lock_release(&sleep_lock);
}

void workers_finish(void)
{
    while (copy_a_part())
        continue;
    while (workers.done < workers.offered)
        sched_yield();
}
