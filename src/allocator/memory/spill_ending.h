/*
 * Having a framework let go of spilled memory, which it would go on using, once the job fits the
 * card again. A flush frees only what holds no tensor, so it is timed for when that is most.
 */
#pragma once

#include "allocator/device/device.h"
#include "profile/live/live.h"

/* Hold no lock. `frameworks` is the set of those whose cache has got spilled memory. */
void ending_note_spill(struct device *device, unsigned frameworks);

/* Inside each of PyTorch's reports, on a device that has GPUPOOL_SPILL. It never waits. */
void ending_note_tensor(struct device *device, const struct tensor_change *change);

/* For each round while spilled memory is in use. Hold no lock. */
void ending_tend(struct device *device);

/* For afterwards. It needs the lock. */
void ending_stop(struct device *device);
