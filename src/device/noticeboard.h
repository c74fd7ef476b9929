/*
 * How one user's processes ask each other for their caches. Each keeps a small file, mapped and
 * locked, in a folder that only the user can enter. The lock dies with the process, which is how
 * the others tell. Nothing here takes a lock of ours, changes errno or is a cancellation point.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "base/clock.h"
#include "base/size.h"

#define NOTICEBOARD_LONGEST_WAIT (2 * SECOND)

/* Ordinals differ between processes. */
struct card {
    char uuid[16];
};

/* One device of one process. Other builds read this: a change needs a new FILE_PREFIX. */
struct notice {
    _Alignas(64) _Atomic size_t cached;
    _Atomic size_t on_the_way; /* to the cache, or from it to the driver */
    _Atomic uint64_t asked_at; /* 0 once answered */
    _Atomic uint64_t failed_at;
    struct card card;
    atomic_bool posted;
};

struct noticeboard_folder {
    char path[64];
};

struct noticeboard_folder noticeboard_folder(void);

/* The side that holds a cache. */

/* Call it once. Returns an errno value, or 0. */
int noticeboard_join(const char *folder);
void noticeboard_leave(void);

/* NULL unless the process has joined. */
struct notice *noticeboard_post(int ordinal, struct card card);

static inline void notice_update(struct notice *notice, size_t cached, size_t on_the_way)
{
    atomic_store_explicit(&notice->cached, cached, memory_order_relaxed);
    atomic_store_explicit(&notice->on_the_way, on_the_way, memory_order_relaxed);
}

/* Sleeps for a time, unless some process asks, or has asked since `rings` was read. */
uint32_t noticeboard_rings(void);
void noticeboard_await_ring(uint32_t rings, uint64_t nanoseconds);

bool notice_is_asked(const struct notice *notice);

/* How long to hold launches back for an answer: not at all, for a while after that has failed. */
uint64_t notice_patience(const struct notice *notice);
void notice_answer(struct notice *notice, bool all_given);

/* The side that needs memory. */

/* What other processes have cached on the card, and can be expected to give up. */
size_t noticeboard_cached(const char *folder, struct card card);

/* Waits for those that hold some. True where the card has another process: try again. */
bool noticeboard_ask(const char *folder, struct card card);
