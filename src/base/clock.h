/* Monotonic time, and the short sleep that every wait of ours is made of. */
#pragma once

#include <stdint.h>
#include <time.h>

#define MICROSECOND ((uint64_t)1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)

/* Nanoseconds since some fixed moment. */
uint64_t clock_now(void);

/* The same by another clock, such as a thread's CPU time. 0 where that cannot be read. */
uint64_t clock_read(clockid_t clock);

struct timespec clock_timespec(uint64_t nanoseconds);

/* May return early on a signal. Keeps errno, and is not a cancellation point. */
void clock_sleep(uint64_t nanoseconds);

/* The same while waiting for a lock, which is allowed under those of lower rank. */
void clock_sleep_for_lock(uint64_t nanoseconds);
