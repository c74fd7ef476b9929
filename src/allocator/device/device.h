/*
 * One GPU as this process uses it. Its lock guards its ledger, contexts and heaps. A function whose
 * name ends in _relock may drop that lock for a while, so its caller must read again what it needs.
 */
#pragma once

#include <pthread.h>

#include "allocator/device/neighbours.h"
#include "base/compiler.h"
#include "base/settings.h"
#include "base/spin_lock.h"
#include "driver/abi.h"
#include "pool/ladder.h"
#include "pool/ledger.h"

/* A driver call, made with the lock dropped, whose end may free memory for a starved allocation. */
struct inflight {
    uint64_t ticket;
    pthread_t thread;
    struct inflight **link; /* what points to it */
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
    bool is_integrated; /* its memory is the host's, as on Jetson and DGX Spark */

    _Atomic size_t pinned_cached; /* a copy that other devices may read */

    /* The lock, and what it guards. */
    struct spin_lock lock;
    struct ledger ledger;
    struct pool handles; /* these two have the program's, which outlive contexts; see handles.h */
    struct pool spilled_handles;
    struct shared_cache *shared; /* what other processes see, once it is `published` */
    struct context *contexts;    /* only grows, so a walk may drop the lock on the way */
    struct inflight *inflight;   /* newest first */
    size_t deferred_in_large_segments;
    uint64_t tickets_given; /* to calls in flight */

    uint64_t idle_releases_begun; /* by the background thread and by misses, so they can overlap */
    uint64_t idle_releases_ended;
    uint64_t next_host_measurement;
    struct attempt last_rescue; /* no asks where there was none */
    struct card_sample last_sample;
};

/* The most that the process may have of the card. */
static inline size_t device_whole(const struct device *device)
{
    return size_min(device->capacity, device->ledger.card.policy.limit);
}

/* For lookup/open.c. Publishing fails where another thread was first, and is for good. */
struct device *device_create(CUdevice ordinal);
bool device_publish(struct device *created);
void device_discard(struct device *unpublished);

/* NULL unless it is open. */
struct device *device_at(int ordinal);

/* The first open device at or after an ordinal, or NULL. */
struct device *device_from(int ordinal);

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is being declared
#define FOR_EACH_DEVICE(variable)                              \
    for (struct device *variable = device_from(0); (variable); \
         (variable) = device_from((variable)->ordinal + 1))
// NOLINTEND(bugprone-macro-parentheses)

struct card_use {
    size_t used;       /* by all processes; 0 where the driver does not say */
    size_t page_cache; /* of an integrated device: cached files, which are not in `used` */
};

/* With one of its contexts current. Hold no lock. */
struct card_use device_measure_card(const struct device *device);

void device_lock(struct device *device);

/* Also publishes what is cached, to other devices and other processes. */
void device_unlock(struct device *device);

/* The rest need the lock. */

/* Lowers the cap on pinned memory by what the other devices have cached. */
void device_share_pinned_cap(struct device *device);

/* Drops the lock for a moment. Waiters poll, so that a free never has to wake anyone. */
void device_pause_relock(struct device *device);

/* Around such a call. The first drops the lock, and the second takes it again. */
void device_unlock_inflight(struct device *device, struct inflight *inflight);
void device_lock_inflight(struct device *device, struct inflight *inflight);

/* Waits for the calls that other threads have in flight now, but not for later ones. */
void device_await_inflight_relock(struct device *device);
