/*
 * What is live on each device, by line and by library: the program's blocks and PyTorch's tensors.
 * It is kept only under WATCH_LIVE. Each call may be made under a device's lock, and none waits.
 */
#pragma once

#include "profile/live/largest.h"

/*
 * Without it, or where the host has no memory, the calls below do nothing for that device.
 * `capacity` is the most that the process may take of it.
 */
void live_open(uint32_t device, uint64_t capacity);
bool live_is_open(uint32_t device);

/* These take the program's `alloc` and `free`. A free may come after its address has been reused.
 */
void live_add_block(const struct event *allocation, const struct call_site *call);
void live_remove_block(const struct event *free);

/* What PyTorch says of each tensor. */
struct tensor_change {
    uint32_t device;
    uint64_t address;
    int64_t size; /* negative for a free */
    uint64_t allocated;
    uint64_t reserved;
};

/* Whether a new tensor of an open device is exact or sampled, and so needs its call site. */
bool live_names_tensor(const struct tensor_change *change);

/* `call` is NULL for a free, and for a tensor that is not named. True for the first. */
bool live_note_tensor(const struct tensor_change *change, const struct call_site *call);

/* Whether a failure of that call's is all that PyTorch will say of it. */
bool live_is_tensor_block(enum event_kind kind, const struct call_site *call);

/* False where PyTorch has taken memory on the device, and has told of no tensor. */
bool live_expects_reports(uint32_t device);

/* The framework whose own store of memory that call would add to, if any. */
enum framework live_cache_of(enum event_kind kind, const struct call_site *call);

/* The set of those that can be made to empty a cache, and may have something in it. */
unsigned live_caches(uint32_t device);

/*
 * A graph keeps the addresses of its capture's temporaries, though their framework takes them for
 * free again. After the first, any block that the framework has now may be such a one. The second
 * gives the set of those that still have some of these blocks, on any device.
 */
void live_note_capture(enum framework framework);
unsigned live_caches_in_graphs(void);

enum totals_span {
    TOTALS_OF_RUN,
    TOTALS_OF_INTERVAL, /* since the last of these two */
    TOTALS_OF_INTERVAL_IF_CHANGED
};

/* Makes a `tensors` event. False where there is none to make. */
bool live_totals(uint32_t device, enum totals_span span, struct event *event);

struct live_peaks {
    uint64_t in_use; /* tensors and the other libraries' blocks together */
    uint64_t time;   /* of that */
    uint64_t tensors;
    uint64_t cached; /* at the peak of the tensors; it is all cached once they have gone */
    uint64_t reserved;
};

struct live_peaks live_peaks_of(uint32_t device);

/* For use at exit, which a signal's handler may call. False where this thread may hold the lock. */
bool live_is_unlocked(uint32_t device);
