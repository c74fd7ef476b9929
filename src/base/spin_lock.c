#include "base/spin_lock.h"

/* Ten calls or so. Threads that take turns call by call spend their time on moving cache lines. */
#define BACKOFF (5 * MICROSECOND)
#define LONGEST_SPIN (50 * MICROSECOND)

static bool try_to_take(struct spin_lock *lock)
{
    return !atomic_load_explicit(&lock->is_taken, memory_order_relaxed) &&
           !atomic_exchange_explicit(&lock->is_taken, true, memory_order_acquire);
}

SLOW_PATH bool spin_lock_contend(struct spin_lock *lock, uint64_t deadline)
{
    uint64_t began = clock_now();
    for (uint64_t now = began; now < deadline;) {
        /* The holder may need this very core. */
        if (now - began > LONGEST_SPIN)
            clock_sleep_for_lock(LONGEST_SPIN);
        for (uint64_t end = now + BACKOFF; (now = clock_now()) < end;)
            continue;
        if (try_to_take(lock))
            return true;
    }
    return false;
}

bool spin_lock_take_within_a_second(struct spin_lock *lock)
{
    if (!try_to_take(lock) && !spin_lock_contend(lock, clock_now() + SECOND))
        return false;
    LOCK_CHECK(lock_check_take(&lock->rank, __func__));
    return true;
}
