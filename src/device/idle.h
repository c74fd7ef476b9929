/*
 * Release on the keeper's thread: only while nothing runs in the contexts that a free would wait
 * for, and behind the shut gate. These need the device's lock, and drop it on the way.
 */
#pragma once

#include "device/context.h"

/* Leaves a busy context alone. */
void idle_release_surplus(struct device *device);

/*
 * For another process that is about to fail. Holds launches back for up to `patience`, so that
 * busy contexts drain. False where one did not.
 */
bool idle_release_all(struct device *device, uint64_t patience);
