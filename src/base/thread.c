#include "base/thread.h"

#include <signal.h>

#include "base/clock.h"

bool thread_start(void *(*run)(void *unused))
{
    sigset_t all;
    sigset_t before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(&thread, NULL, run, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started && pthread_detach(thread) == 0;
}

bool thread_lock_within_a_second(struct lock *lock)
{
    uint64_t deadline = clock_now() + SECOND;
    while (!lock_try(lock)) {
        if (clock_now() > deadline)
            return false;
        clock_sleep(10 * MICROSECOND);
    }
    return true;
}
