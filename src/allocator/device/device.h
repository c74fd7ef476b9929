/*
 * One GPU as this process uses it. Its lock guards its ledgers, counters and contexts, and is never
 * held across a driver call, a wait, a dl* call or a write. No thread holds two devices' locks.
 */
#pragma once

#include <pthread.h>

#include "allocator/device/neighbours.h"
#include "base/settings.h"
#include "driver/abi.h"
#include "pool/growth.h"

/* What one allocation went through after a miss. */
struct attempt {
    struct growth growth;
    unsigned asks;
    bool limit_refused; /* the last ask; otherwise it was the card */
    bool reclaimed;     /* it finished pending frees, and turned to the cache */
    size_t released;    /* bytes of that cache */
    bool asked_neighbours;
    uint64_t waited; /* nanoseconds */
};

struct counters {
    uint64_t allocations;
    uint64_t hits;
    uint64_t frees;
    uint64_t retries;
    uint64_t failures;
};

/* A driver call, made with the lock dropped, whose end may give a starved allocation room. */
struct inflight {
    uint64_t ticket;
    pthread_t thread;
    struct inflight *prev;
    struct inflight *next;
};

/* The log's last `card` event. */
struct card_sample {
    uint64_t time;
    size_t used;
    size_t seen;
};

struct device {
    /* Fixed. */
    int ordinal;
    char name[64];
    char uuid[48]; /* as nvidia-smi shows it */
    struct gpu_id card;
    size_t capacity;
    size_t pitch_unit;
    size_t pinned_cap; /* for all devices together */

    _Atomic size_t pinned_cached; /* a copy that other devices may read */

    /* The lock, and what it guards. */
    pthread_mutex_t lock;
    struct usage usage;
    struct usage pinned;         /* host memory that this device's contexts have pinned */
    struct shared_cache *shared; /* what other processes see; NULL before the first segment */
    struct context *contexts;    /* only grows, so a walk may drop the lock on the way */
    struct inflight *inflight;   /* oldest first */
    size_t deferred_in_large_segments;
    uint64_t tickets_given; /* to errands */
    struct counters counters;
    struct counters pinned_counters;
    uint64_t idle_releases_begun; /* by the background thread and by misses, so they can overlap */
    uint64_t idle_releases_ended;
    size_t released_idle;
    size_t released_to_neighbours;
    uint64_t staged_copies;
    size_t staged_bytes;
    struct attempt last_rescue; /* no asks where there was none */
    bool failure_reported;
    struct card_sample last_sample;
};

/* Made at the first call, and never freed. NULL where that fails. */
struct device *device_open(CUdevice ordinal);

/* The first open device at or after an ordinal, or NULL. */
struct device *device_from(int ordinal);

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is being declared
#define FOR_EACH_DEVICE(variable)                              \
    for (struct device *variable = device_from(0); (variable); \
         (variable) = device_from((variable)->ordinal + 1))
// NOLINTEND(bugprone-macro-parentheses)

void device_lock(struct device *device);

/* Also publishes what is cached, to other devices and other processes. */
void device_unlock(struct device *device);

/* The rest need the lock. */

/* Lowers the pinned usage's cap by what the other devices have cached. */
void device_share_pinned_cap(struct device *device);

/* Drops the lock for a moment. Our waits are rare and poll, which leaves frees nobody to wake. */
void device_pause(struct device *device);

/* Between these two the lock is dropped. */
void device_unlock_inflight(struct device *device, struct inflight *inflight);
void device_lock_inflight(struct device *device, struct inflight *inflight);

/* Waits for the errands that other threads are on now, but not for later ones. */
void device_await_inflight(struct device *device);
