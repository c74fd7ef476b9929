/* Telling the user and the log when a device starts and stops spilling. Hold no lock. */
#pragma once

#include "allocator/device/device.h"
#include "profile/verdict/framework.h"

/* After a request has been served from host memory, for that framework's cache if any. */
void spell_note_spill(struct device *device, enum framework framework);

void spell_finish_at_exit(struct device *device);
