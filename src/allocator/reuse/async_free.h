/*
 * Blocks that stay pending after their free has returned, until some events have passed: those that
 * were freed on a stream, and pinned ones that another context may still be using.
 */
#pragma once

#include "allocator/device/context.h"

/*
 * Asks the driver what it would say to a free on this stream, with the same effect on captures.
 * Hold no lock.
 */
CUresult async_free_check(CUstream stream);

/*
 * Marks the present end of a stream, whose context may be NULL. Where that cannot be done it
 * waits for the stream instead, and `*mark` is NULL. Hold no lock.
 */
CUresult async_free_mark(struct context *of_stream, CUstream stream, struct async_free **mark);

/*
 * Marks the present end of the work in every context but one. It is not whole during a capture,
 * before CUDA 12.5, or where it is NULL for want of host memory. Hold no lock.
 */
struct async_free *async_free_mark_contexts(const struct context *except, bool *is_whole);

/* The rest need the device's lock. */

void async_free_add(struct heap *heap, struct async_free *mark, struct block *pending);

/* Frees blocks whose streams have got that far, without waiting. */
void async_free_collect_relock(struct context *owner);

/* The same, but does not give up after a few that are unfinished. */
void async_free_collect_all_relock(struct context *owner);

/* Waits for the streams. */
void async_free_finish_all_relock(struct device *device);

/* Gives up waiting for other contexts, so that the pinned blocks can go back to the driver. */
void async_free_retire_pinned_relock(struct device *device);

/* For a context that has died. */
void async_free_forget(struct context *owner);
