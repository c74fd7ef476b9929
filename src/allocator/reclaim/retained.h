/* Taking back what the driver's stream-ordered pools and graphs keep, when the limit refuses. */
#pragma once

#include "allocator/device/device.h"

/* Needs the device's lock. Does no more than it takes for `size` more bytes to fit. */
void retained_release_relock(struct device *device, size_t size);
