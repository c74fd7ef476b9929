#include "base/lock.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/compiler.h"

static THREAD_LOCAL const enum lock_rank *held[LOCK_RANKS];

/* Not MESSAGE, which is itself checked. */
static void fail(const char *where, const char *problem, enum lock_rank rank)
{
    fprintf(stderr, "gpupool: broken lock rule in %s: %s the lock of rank %d\n", where, problem,
            rank);
    abort();
}

static void check_none_held_from(enum lock_rank first, const char *where, const char *problem)
{
    for (enum lock_rank rank = first; rank < LOCK_RANKS; rank++)
        if (held[rank])
            fail(where, problem, rank);
}

void lock_check_take(const enum lock_rank *rank, const char *where)
{
    check_none_held_from(*rank, where, "out of order after");
    held[*rank] = rank;
}

void lock_check_held(const enum lock_rank *rank, const char *where)
{
    if (held[*rank] != rank)
        fail(where, "it needs", *rank);
}

void lock_check_release(const enum lock_rank *rank, const char *where)
{
    lock_check_held(rank, where);
    held[*rank] = NULL;
}

void lock_check_may_block(const char *where)
{
    check_none_held_from(LOCK_SYNC_MEMOPS + 1, where, "it can block under");
}
