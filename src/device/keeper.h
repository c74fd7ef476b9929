/* The one background thread. It gives back idle segments, and answers other processes. */
#pragma once

#include "device/device.h"

/* After the device has taken a segment. Starts the thread the first time. Hold no lock. */
void keeper_watch(struct device *device);
