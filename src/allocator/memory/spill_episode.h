/* Telling the user and the log when a device starts and stops spilling. */
#pragma once

#include "allocator/device/device.h"
#include "profile/verdict/framework.h"

/* After a request has been served from host memory, for that framework's cache if any. No lock. */
void episode_note_spill(struct device *device, enum framework framework);

/* For each round of the background thread. Hold no lock. */
void episode_tend(struct device *device);

/* Hold no lock. */
void episode_finish_at_exit(struct device *device);
