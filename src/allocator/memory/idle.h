/*
 * Release outside a free: only while nothing runs in the contexts that a free would wait for, and
 * inside a pause. Only the one that takes a heap needs the device's lock.
 */
#pragma once

#include "allocator/device/context.h"
#include "base/clock.h"

/* How long another thread waits for such a release, which takes milliseconds unless stuck. */
#define IDLE_RELEASE_TIMEOUT SECOND

/*
 * The first leaves a busy context alone, and segments that are slow to free while the program is
 * launching, unless the host is short. The second keeps an expected segment within the cap, if the
 * context is idle.
 */
void idle_release_surplus(struct device *device);
void idle_release_before_growth_relock(struct heap *heap);

/*
 * For another process that is about to fail, or a host that is short. Holds launches back for up to
 * `timeout`, so that busy contexts drain. False where one did not, or the driver cannot tell.
 */
bool idle_release_all(struct device *device, const struct usage *usage, uint64_t timeout);

/* For the background thread alone. Whether it has seen no launch for so long. */
bool idle_has_lasted(uint64_t span);
