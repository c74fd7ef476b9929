/*
 * Giving segments back to the driver. That stalls every thread's launches until the context is
 * idle, so it happens only inside the program's own waiting free, or instead of a failure.
 * These need the device's lock, and drop it around the driver's calls.
 */
#pragma once

#include "device/context.h"

void release_over_cap(struct context *context);

/* Waits until the blocks that are pending now are free. */
void release_finish_frees(struct device *device);

/* From every context of the device, and waits for other threads' releases. Returns our bytes. */
size_t release_cache(struct device *device);
