/* Telling the user and the log when a device starts and stops spilling. Hold no lock. */
#pragma once

#include "allocator/device/device.h"
#include "profile/log/event.h"

/* After this thread's request has been served from host memory. */
void spell_note_spill(struct device *device, enum event_kind kind);

void spell_finish_at_exit(struct device *device);
