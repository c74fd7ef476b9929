/* A CUDA context and its pool. */
#pragma once

#include <stdatomic.h>

#include "device/device.h"

/*
 * Records are never freed. One whose context has died serves a later context of the same device,
 * so a thread that has dropped the lock compares `id` before it trusts what it read earlier.
 */
struct context {
    struct device *device;
    _Atomic unsigned long long id; /* the driver's, which never repeats; 0 while unused */
    _Atomic CUcontext handle;      /* may outlive a reset, and so cannot tell contexts apart */
    atomic_int synchronizing;      /* threads that a capture must wait for; see capture.h */
    _Atomic uint64_t peer_devices; /* ordinals whose kernels can reach this context's memory */

    /* Under the device's lock. */
    struct context *next;
    struct pool pool;
    struct async_free *async_frees;
    CUresult fault;
    unsigned peer_links[SETTINGS_MAX_DEVICES];
    unsigned holders;
    unsigned closing; /* calls under way that may destroy it, all on the thread `closer` */
    pthread_t closer;
};

/* The context that owns what this thread allocates. NULL where there is none that we can serve. */
struct context *context_current(void);
struct context *context_of_handle(CUcontext handle);
struct context *context_of_stream(CUstream stream);

/* The device on which this thread last allocated, or NULL. */
struct device *context_recent_device(void);

/* The rest need the device's lock. */

/* Whether another thread is in a call that may destroy the context. */
bool context_is_closing(const struct context *context);

/*
 * Keeps a context alive for calls that we make on our own account, which the program cannot know
 * to finish before it destroys the context. False where it is dead. May drop the lock for a while.
 * A thread holds one context at a time.
 */
bool context_hold(struct context *context);
void context_drop(struct context *context);
