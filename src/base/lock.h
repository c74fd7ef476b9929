/* The library's mutexes and their rules. Test builds abort where a rule is broken. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#ifndef CHECK_INVARIANTS
#define CHECK_INVARIANTS 0
#endif

/* A thread takes locks in this order, and never two of one rank. docs/design.md has the table. */
enum lock_rank {
    /* Only these seven may be held across something that can block; see ASSERT_MAY_BLOCK. */
    LOCK_CUPTI,
    LOCK_STATUS,
    LOCK_HANDLES,
    LOCK_PAGES,
    LOCK_RETENTION,
    LOCK_STREAM_POOLS,
    LOCK_SYNC_MEMOPS,

    LOCK_DEEP_BINDING,
    LOCK_SHARED_STREAMS,
    LOCK_COPY_ROUTES,
    LOCK_STAGED_PIECES,
    LOCK_PYTHON_VERSION,
    LOCK_PYTHON_FRAMES,
    LOCK_UNWIND_CACHE,
    LOCK_INTERN,
    LOCK_DEVICE,
    LOCK_CAPTURES,
    LOCK_CLAIMS,
    LOCK_LAST_FAILURE,
    LOCK_LIVE,
    LOCK_RECOVERY,
    LOCK_QUEUE,
    LOCK_RANKS
};

struct lock {
    pthread_mutex_t mutex;
    enum lock_rank rank;
};

/* Adaptive, because most are held so briefly that spinning beats a sleep in the kernel. */
#define LOCK_INITIALIZER(rank) {PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP, rank}

/* What test builds call. A lock is known by the address of its rank; `where` names the caller. */
void lock_check_take(const enum lock_rank *rank, const char *where);
void lock_check_release(const enum lock_rank *rank, const char *where);
void lock_check_held(const enum lock_rank *rank, const char *where);
void lock_check_may_block(const char *where);

#define LOCK_CHECK(check) (CHECK_INVARIANTS ? (check) : (void)0)

#define ASSERT_LOCKED(lock) LOCK_CHECK(lock_check_held(&(lock)->rank, __func__))

/* Before a driver call, a sleep, a call to the loader or a write. */
#define ASSERT_MAY_BLOCK() LOCK_CHECK(lock_check_may_block(__func__))

static inline void lock_take(struct lock *lock)
{
    LOCK_CHECK(lock_check_take(&lock->rank, __func__));
    pthread_mutex_lock(&lock->mutex);
}

/* It never waits, so it may be tried on a lock that this thread holds. */
static inline bool lock_try(struct lock *lock)
{
    if (pthread_mutex_trylock(&lock->mutex) != 0)
        return false;
    LOCK_CHECK(lock_check_take(&lock->rank, __func__));
    return true;
}

static inline void lock_release(struct lock *lock)
{
    LOCK_CHECK(lock_check_release(&lock->rank, __func__));
    pthread_mutex_unlock(&lock->mutex);
}
