/*
 * Keeping the caches out of memory that others are about to need: GPUPOOL_HEADROOM of the card, for
 * allocations that no hook sees, and most of what the host has left. These need the device's lock.
 */
#pragma once

#include "allocator/device/context.h"

/* Asks how full the card is, which lowers or raises the cache's cap. */
void headroom_measure_relock(struct context *context);

/* The same for the caches that take the host's memory, unless that has just been done. */
void headroom_measure_host_relock(struct device *device);
