/* Calls that the pools do not serve get the caches when they run out of memory. Hold no lock. */
#pragma once

#include "allocator/device/device.h"
#include "profile/log/event.h"

/* Where the memory was wanted. */
struct retry_scope {
    struct device *device; /* may be NULL */
    bool maybe_elsewhere;  /* on another device, or in pinned memory */
    enum event_kind kind;  /* where a framework may be asking for its cache */
};

struct retry_scope retry_in_context(void);
struct retry_scope retry_for_stream(CUstream stream);
struct retry_scope retry_on_device(CUdevice ordinal);
struct retry_scope retry_anywhere(void);

/* Releases the next cache that could be in the way. False where there is no more. */
bool retry_after_release(struct retry_scope scope, unsigned *step);

/* The result of `call`, made again after each release while it runs out or gives `also`. */
#define RETRY_ON_OOM_OR(also, scope, call)                                   \
    ({                                                                       \
        CUresult outcome;                                                    \
        unsigned step = 0;                                                   \
        do                                                                   \
            outcome = (call);                                                \
        while ((outcome == CUDA_ERROR_OUT_OF_MEMORY || outcome == (also)) && \
               retry_after_release((scope), &step));                         \
        outcome;                                                             \
    })

#define RETRY_ON_OOM(scope, call) RETRY_ON_OOM_OR(CUDA_ERROR_OUT_OF_MEMORY, scope, call)

/* For an event of our own, in the current context. */
CUresult retry_create_event(CUevent *event, unsigned flags);

/* Managed memory does not fail on a full card, but thrashes. So it gets the cache beforehand. */
void retry_release_for_managed(size_t size);
