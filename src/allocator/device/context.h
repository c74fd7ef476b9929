/* A CUDA context and its heaps. */
#pragma once

#include "allocator/device/device.h"
#include "allocator/device/heap.h"

/* See deferred.h. All but the event need the device's lock. */
struct deferrals {
    _Atomic CUevent event;
    struct block *oldest; /* of those added and not yet settled */
    struct block *newest;
    uint64_t added;
    uint64_t settled;
    uint64_t orderings;         /* how often later work was put behind the event */
    uint64_t orderings_awaited; /* those that the host has since waited for */
};

/*
 * Records are never freed. One whose context has died serves a later context of the same device,
 * so a thread that has dropped the lock compares `id` before it trusts what it read earlier.
 */
struct context {
    struct device *device;
    _Atomic unsigned long long id; /* the driver's, which never repeats; 0 while unused */
    _Atomic CUcontext handle;      /* may outlive a reset, and so cannot tell contexts apart */
    _Atomic uint64_t peer_devices; /* ordinals whose kernels can reach this context's memory */
    _Atomic uint64_t drained_at;   /* pause_launch_count() before its last completed wait */

    /* Under the device's lock. */
    struct context *next;
    struct async_free *async_frees;
    struct deferrals deferrals;
    CUresult fault;                            /* a kernel's, which fails every later call */
    unsigned peer_links[SETTINGS_MAX_DEVICES]; /* contexts with peer access, by ordinal */
    unsigned synchronizing; /* threads that a capture must wait for; see capture.h */
    unsigned holders;       /* see context_hold_relock */
    unsigned closing;       /* calls under way that may destroy it, all on the thread `closer` */
    pthread_t closer;
    struct heap heap; /* of device memory, and the head of the list of its heaps */
};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is being declared
#define FOR_EACH_HEAP(variable, context) \
    for (struct heap *variable = &(context)->heap; (variable); (variable) = (variable)->next)
// NOLINTEND(bugprone-macro-parentheses)

/* Whether the record still serves the context that had this id. */
static inline bool context_is(const struct context *context, unsigned long long id)
{
    return id != 0 && context->id == id;
}

/* Without asking the driver. NULL for one that we have not met. */
const struct context *context_known_as(CUcontext handle);

/* How many are alive on all devices, green ones included. */
unsigned context_count(void);
void context_count_green(bool made);

#define ALL_DEVICES UINT64_MAX

/* The ordinals of the devices whose contexts the driver's free waits for too, as a set of bits. */
static inline uint64_t heap_peer_devices(const struct heap *heap)
{
    uint64_t devices = heap->context->peer_devices;
    return UNLIKELY(devices) && heap->backing->kind == KIND_DEVICE ? devices : 0;
}

/*
 * Visits each context but one on those devices, with its device locked, until a visit returns
 * false. Some may be dead. Hold no lock.
 */
bool context_visit_all(const struct context *except, uint64_t ordinals,
                       bool (*visit)(struct context *peer));

/* As context_used_on_card_relock, from any of the device's contexts. Hold no lock. */
size_t context_used_on_device(struct device *device);

/* The rest need the device's lock. */

/* These give NULL where there is none, or the host has no memory for a new one. */
struct context *context_find(struct device *device, unsigned long long id);
struct context *context_find_or_add(struct device *device, CUcontext handle, unsigned long long id);
struct heap *context_heap(struct context *context, const struct backing *backing, unsigned flags);

/* Frees the record for a later context. */
void context_mark_dead(struct context *context);

/* Whether another thread is in a call that may destroy the context. */
bool context_is_closing(const struct context *context);

/*
 * Keeps a context alive for calls that we make on our own account, which the program cannot know
 * to finish before it destroys the context. False where it is dead. A thread
 * holds one context at a time.
 */
bool context_hold_relock(struct context *context);
void context_drop(struct context *context);

/* Bytes in use on its card, by all processes. 0 where the driver cannot be asked. */
size_t context_used_on_card_relock(struct context *context);

/* The same, and sets how much may be cached with GPUPOOL_HEADROOM left free. */
void context_measure_card_relock(struct context *context);

/*
 * Pinned pages are shared with a forked child, which may still be reading them. So this comes
 * before each allocation from a pinned heap and each free into it, and retires what was live at a
 * fork.
 */
void context_retire_forked_blocks(struct heap *heap);
