/* Which contexts, other than its owner, may be using a block. Hold no lock. */
#pragma once

#include "allocator/device/context.h"

/* Every context can reach pinned memory and copy to any block, even one that never allocates. */
void peer_access_note_context(CUcontext handle, CUdevice ordinal);

/* After a call that makes or destroys one. Passes the result through. */
CUresult peer_access_note_green_context(bool made, CUresult result);

/* After the current context has tried to gain or drop access to another's memory. */
CUresult peer_access_note_change(CUcontext accessed, bool enabled, CUresult result);

/* The ordinals of their devices, as a set of bits. */
static inline uint64_t peers_devices(const struct context *owner, const struct pool *pool)
{
    return context_pool_is_pinned(owner, pool) ? UINT64_MAX : owner->peer_devices;
}

/* Visits each with its device locked, until a visit returns false. Some may be dead. */
bool peers_all(struct context *owner, const struct pool *pool, bool (*visit)(struct context *user));
