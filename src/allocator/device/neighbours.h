/*
 * How one user's processes ask each other for their caches. Each keeps a small file, mapped and
 * locked, in a folder that only the user can enter. The lock dies with the process, which is how
 * the others tell. Nothing here takes a lock of ours, changes errno or is a cancellation point.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "base/clock.h"
#include "base/shared_folder.h"
#include "base/size.h"

#define NEIGHBOURS_LONGEST_WAIT (2 * SECOND)

/* Ordinals differ between processes. */
struct gpu_id {
    char uuid[16];
};

/* One device of one process. Other builds read this: a change needs a new SHARED_BOARD_PREFIX. */
struct shared_cache {
    _Alignas(64) _Atomic size_t cached;
    _Atomic size_t on_the_way; /* to the cache, or from it to the driver */
    _Atomic uint64_t asked_at; /* 0 once answered */
    _Atomic uint64_t failed_at;
    struct gpu_id card;
    atomic_bool published;
    /* Older builds have padding from here on. */
    atomic_bool offers_frameworks; /* their caches too */
    _Atomic uint32_t held_mib;
    _Atomic uint32_t framework_cached_mib;
    _Atomic uint32_t pid;
};

_Static_assert(sizeof(struct shared_cache) == 64, "the size that other builds expect");

/* The side that holds a cache. */

/* Call it once. Returns an errno value, or 0. */
int neighbours_join(const char *folder);
void neighbours_leave(void);

/* What follows the prefix in the name of its file. Once it has joined. */
const char *neighbours_own_name(void);

/* Logging out can empty /dev/shm. Publish again afterwards. */
void neighbours_rejoin_if_removed(const char *folder);

/* NULL unless the process has joined. */
struct shared_cache *neighbours_publish(int ordinal, struct gpu_id card);

static inline void shared_cache_update(struct shared_cache *shared, size_t cached,
                                       size_t on_the_way)
{
    atomic_store_explicit(&shared->cached, cached, memory_order_relaxed);
    atomic_store_explicit(&shared->on_the_way, on_the_way, memory_order_relaxed);
}

/* Sleeps for a time, unless some process asks, or has asked since `wakeups` was read. */
uint32_t neighbours_wakeups(void);
void neighbours_await_wakeup(uint32_t wakeups, uint64_t nanoseconds);

bool shared_cache_is_asked(const struct shared_cache *shared);

/* How long to hold launches back for an answer: not at all, for a while after that has failed. */
uint64_t shared_cache_drain_timeout(const struct shared_cache *shared);
void shared_cache_answer(struct shared_cache *shared, bool all_given);

/* The side that needs memory. */

/*
 * What other processes have cached on the card, and can be expected to give up. `free_on_card` is
 * the driver's figure: a change in it has the folder listed again.
 */
size_t neighbours_cached(const char *folder, struct gpu_id card, size_t free_on_card);

/* Waits for those that hold some. True where the card has another process: try again. */
bool neighbours_ask(const char *folder, struct gpu_id card, bool wants_frameworks);

struct neighbour {
    uint32_t pid;
    uint64_t held;
    uint64_t framework_cached;
};

/* Those that hold most of the card, largest first. The rest of the array has no bytes. */
void neighbours_largest(const char *folder, struct gpu_id card, struct neighbour *largest,
                        size_t count);
