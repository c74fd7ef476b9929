/* A CUDA context and its pools. */
#pragma once

#include "allocator/device/device.h"

enum {
    PINNED_FLAGS =
        CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED
};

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
    _Atomic uint64_t drained_at;   /* launch_gate_passed() before its last completed wait */

    /* Under the device's lock. */
    struct context *next;
    struct pool pool;
    struct pool pinned[PINNED_FLAGS + 1]; /* by flags; all zero until first used */
    struct async_free *async_frees;
    struct deferrals deferrals;
    CUresult fault;
    unsigned peer_links[SETTINGS_MAX_DEVICES]; /* contexts with peer access, by ordinal */
    unsigned synchronizing; /* threads that a capture must wait for; see capture.h */
    unsigned holders;       /* see context_hold */
    unsigned closing;       /* calls under way that may destroy it, all on the thread `closer` */
    pthread_t closer;
};

static inline bool context_pool_is_pinned(const struct context *context, const struct pool *pool)
{
    return pool != &context->pool;
}

/* The device pool comes first. */
static inline struct pool *context_next_pool(struct context *context, struct pool *pool)
{
    size_t flags = context_pool_is_pinned(context, pool) ? (size_t)(pool - context->pinned) + 1 : 0;
    while (flags <= PINNED_FLAGS && !context->pinned[flags].usage)
        flags++;
    return flags <= PINNED_FLAGS ? &context->pinned[flags] : NULL;
}

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is being declared
#define FOR_EACH_POOL(variable, context)                       \
    for (struct pool *variable = &(context)->pool; (variable); \
         (variable) = context_next_pool(context, variable))
// NOLINTEND(bugprone-macro-parentheses)

static inline struct counters *context_counters(struct context *context, const struct pool *pool)
{
    struct device *device = context->device;
    return context_pool_is_pinned(context, pool) ? &device->pinned_counters : &device->counters;
}

/* The context that owns what this thread allocates. NULL where there is none that we can serve. */
struct context *context_current(void);
struct context *context_of_handle(CUcontext handle);
struct context *context_of_stream(CUstream stream);

/* For a handle that is known not to be a green context's. */
struct context *context_add(CUcontext handle, CUdevice ordinal);

/* Without asking the driver. NULL for one that we have not met. */
const struct context *context_known_as(CUcontext handle);

/* The device of this thread's last context_current, or NULL. */
struct device *context_recent_device(void);

/* How many are alive on all devices, green ones included. */
unsigned context_count(void);
void context_count_green(bool made);

/* The rest need the device's lock. */

/* Frees the record for a later context. */
void context_mark_dead(struct context *context);

/* Whether another thread is in a call that may destroy the context. */
bool context_is_closing(const struct context *context);

/*
 * Keeps a context alive for calls that we make on our own account, which the program cannot know
 * to finish before it destroys the context. False where it is dead. May drop the lock for a while.
 * A thread holds one context at a time.
 */
bool context_hold(struct context *context);
void context_drop(struct context *context);
