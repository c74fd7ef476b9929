/*
 * Having a framework empty its cache. It waits for the device with its locks held, and perhaps the
 * GIL, so it is called only inside a pause, and on a thread of its own that nobody waits long for.
 */
#pragma once

#include "allocator/device/device.h"
#include "base/clock.h"

/* How long queued work is given to end, while the program adds none. */
#define FLUSH_TIMEOUT (4 * SECOND)

/*
 * Hold no lock. True where one of the set has been called. What they free joins the pool's cache.
 * One whose free blocks a graph may refer to is left out.
 */
bool flush_frameworks(struct device *device, unsigned set, uint64_t timeout);
