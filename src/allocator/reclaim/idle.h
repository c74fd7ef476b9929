/*
 * Release outside a free: only while nothing runs in the contexts that a free would wait for, and
 * behind the shut gate. Those that take a device or a heap need its lock.
 */
#pragma once

#include "allocator/device/context.h"
#include "base/clock.h"

/* How long another thread waits for such a release, which takes milliseconds unless stuck. */
#define IDLE_RELEASE_TIMEOUT SECOND

/* Where work did not end while launches were held back, they are left alone for this long. */
#define IDLE_PAUSE_AFTER_BUSY_DEVICE (10 * SECOND)

/*
 * The first leaves a busy context alone, and segments that are slow to free while the program is
 * launching, unless the host is short. The second keeps an expected segment within the cap, if the
 * context is idle.
 */
void idle_release_surplus_relock(struct device *device);
void idle_release_before_growth_relock(struct heap *heap);

/*
 * For another process that is about to fail. Holds launches back for up to
 * `timeout`, so that busy contexts drain. False where one did not, or the driver cannot tell.
 */
bool idle_release_all_relock(struct device *device, const struct usage *usage, uint64_t timeout);

/* The same for a host that is short, which it may stay: after a failure it rests for a while. */
void idle_release_for_host_relock(struct device *device, const struct usage *usage);

enum idle_state {
    IDLE_NOW,
    IDLE_NOT_YET,
    IDLE_NOT_KNOWN /* a capture is open, or the driver cannot tell */
};

/* Of every context on every device. Hold no lock. */
enum idle_state idle_state_of_all(void);

/* Waits for that with the gate open, so that whatever the queued work needs can still be launched.
 */
void idle_await_or_launch(uint64_t patience);

/* For the background thread alone. Whether it has seen no launch for so long. */
bool idle_has_lasted(uint64_t span);
