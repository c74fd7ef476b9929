/* Preloaded, it makes the monotonic clock run FAST_CLOCK times as fast. Sleeps keep their length.
 */
#include <stdint.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define SECOND 1000000000

static int64_t began;
static int64_t speed = 1;
static _Atomic int64_t stopped_at = INT64_MAX;

int clock_gettime(clockid_t clock, struct timespec *now)
{
    int result = (int)syscall(SYS_clock_gettime, clock, now);
    if (clock != CLOCK_MONOTONIC)
        return result;
    int64_t fast = began + (now->tv_sec * SECOND + now->tv_nsec - began) * speed;
    if (fast > stopped_at)
        fast = stopped_at + (fast - stopped_at) / speed;
    *now = (struct timespec){fast / SECOND, fast % SECOND};
    return result;
}

__attribute__((constructor)) static void start(void)
{
    struct timespec now;
    const char *wanted = getenv("FAST_CLOCK");
    clock_gettime(CLOCK_MONOTONIC, &now);
    began = now.tv_sec * SECOND + now.tv_nsec;
    speed = wanted ? strtol(wanted, NULL, 10) : 1;
}

/* Or the log's last write would seem to be stuck, and be cut off. */
__attribute__((destructor)) static void slow_down(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    stopped_at = now.tv_sec * SECOND + now.tv_nsec;
}
