/*
 * For what every allocation takes, and holds for tens of nanoseconds. Its release is a plain store,
 * where a mutex has a second atomic operation. The rules of lock.h apply.
 */
#pragma once

#include <stdatomic.h>

#include "base/clock.h"
#include "base/compiler.h"
#include "base/lock.h"

struct spin_lock {
    atomic_bool is_taken;
    enum lock_rank rank;
};

/* False where the lock is not had by then. */
bool spin_lock_contend(struct spin_lock *lock, uint64_t deadline);

static inline void spin_lock_take(struct spin_lock *lock)
{
    LOCK_CHECK(lock_check_take(&lock->rank, __func__));
    if (UNLIKELY(atomic_exchange_explicit(&lock->is_taken, true, memory_order_acquire)))
        spin_lock_contend(lock, UINT64_MAX);
}

/* For use at exit: exit() in a signal handler can find its own thread holding the lock. */
bool spin_lock_take_within_a_second(struct spin_lock *lock);

static inline void spin_lock_release(struct spin_lock *lock)
{
    LOCK_CHECK(lock_check_release(&lock->rank, __func__));
    atomic_store_explicit(&lock->is_taken, false, memory_order_release);
}
