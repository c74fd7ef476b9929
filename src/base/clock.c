#include "base/clock.h"

#include <errno.h>
#include <pthread.h>

#include "base/lock.h"

uint64_t clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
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
