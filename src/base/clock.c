#include "base/clock.h"

#include <errno.h>
#include <pthread.h>

#include "base/lock.h"

uint64_t clock_read(clockid_t clock)
{
    struct timespec now = {0};
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

uint64_t clock_now(void)
{
    return clock_read(CLOCK_MONOTONIC);
}

struct timespec clock_timespec(uint64_t nanoseconds)
{
    return (struct timespec){(time_t)(nanoseconds / SECOND), (long)(nanoseconds % SECOND)};
}

void clock_sleep_for_lock(uint64_t nanoseconds)
{
    struct timespec length = clock_timespec(nanoseconds);
    int saved_errno = errno;
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    nanosleep(&length, NULL);
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
}

void clock_sleep(uint64_t nanoseconds)
{
    ASSERT_MAY_BLOCK();
    clock_sleep_for_lock(nanoseconds);
}
