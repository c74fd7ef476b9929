/*
 * GPUPOOL_FREE=deferred. A free records an event behind all of its context's work, and returns.
 * Before such blocks are reused, all later work is made to wait for that event, on the device.
 * That holds back only the context's own work, so anyone else who may touch them waits on the host.
 */
#pragma once

#include "allocator/device/context.h"

/*
 * After cuCtxWaitEvent, a stream can finish synchronising before its untimed event has passed, so
 * this makes the stream wait for the event. It follows each cuEventRecord, with no lock held, and
 * passes its result through.
 */
CUresult deferred_after_record(CUevent event, CUstream stream, CUresult result);

/* Both together, for our own events. */
CUresult deferred_record_event(CUevent event, CUstream stream);

/* From now on every free waits, and no block is reused by ordering. */
void deferred_end(void);

/* The rest need the device's lock. */

static inline uint64_t deferred_count(const struct context *context)
{
    return context->deferrals.added - context->deferrals.settled;
}

/* Logs the free. False, with the block still live, where this free has to wait after all. */
bool deferred_free_relock(struct context *context, struct block *block);

enum settlement {
    SETTLE_IF_DONE,
    SETTLE_BY_ORDERING, /* or, where that is not safe, if done */
    SETTLE_BY_WAITING
};

/* Frees the blocks that are deferred now. True where there were any, and it could. */
bool deferred_settle_relock(struct context *context, enum settlement how);

/* Whether so much is pending that the request's best fit would suffer without it. */
bool deferred_must_settle_first(const struct context *context, size_t request);

/* Waits until no block's earlier occupant is in use, before another party may reach the block. */
void deferred_await_reuse_relock(struct context *context);

/* The same, for a caller that holds the context. */
void deferred_await_reuse_held_relock(struct context *context);

/* Whether that would return at once. The second asks the driver, and never waits. */
static inline bool deferred_reuse_is_over(const struct context *context)
{
    return context->deferrals.orderings == context->deferrals.orderings_awaited;
}

bool deferred_reuse_is_over_relock(struct context *context);

/* For a context that has died. */
void deferred_forget(struct context *context);
