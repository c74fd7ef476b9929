/* Bringing the devices to a stop, so that mapped handles can be cut. These need the device's lock.
 */
#pragma once

#include "allocator/device/device.h"

/* In place of a failure, and so it waits long for queued work. Returns the bytes freed. */
size_t quiet_cut_relock(struct device *device, size_t wanted);

/* For the background thread. It holds launches back for up to `timeout`. */
size_t quiet_cut_within_relock(struct device *device, size_t wanted, uint64_t timeout);
