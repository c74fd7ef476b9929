/*
 * Having PyTorch and CuPy empty their caches. They wait for the device with their locks held, and
 * perhaps the GIL, so they are called only while all devices are idle. Every wait here is bounded.
 */
#pragma once

#include "allocator/device/device.h"
#include "profile/log/event.h"

/* How long queued work is given to end, while the program adds none. */
#define FRAMEWORKS_PATIENCE (4 * SECOND)

/*
 * Hold no lock. True where one of the set has been called. What they free joins the pool's cache.
 * One whose free blocks a graph may refer to is left out.
 */
bool frameworks_flush(struct device *device, unsigned set, uint64_t patience);

/*
 * PyTorch empties its own cache after a refusal, and asks again. Until then its request is to cost
 * no other framework anything. The other two tell of each refusal, and of each tensor or error.
 */
bool frameworks_asker_will_retry(enum event_kind kind);
void frameworks_note_refusal(enum event_kind kind);
void frameworks_note_tensor(void);

/* CuPy does the same only if its pool is on, which cannot be seen. So this does it in its place. */
bool frameworks_reclaim_askers_own(struct device *device, size_t size);

/* The others', under GPUPOOL_RECLAIM, for this thread's call, which lacks memory. The size may be
 * 0. */
bool frameworks_reclaim(struct device *device, enum event_kind kind, size_t size);

static inline bool frameworks_reclaim_relock(struct device *device, enum event_kind kind,
                                             size_t size)
{
    device_unlock(device);
    bool any = frameworks_reclaim(device, kind, size);
    device_lock(device);
    return any;
}
