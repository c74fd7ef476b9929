/* Whether a request that nothing else could serve may go to host memory. Hold no lock. */
#pragma once

#include "allocator/device/device.h"
#include "profile/log/event.h"

/* For this thread's request, on a device that has GPUPOOL_SPILL. */
bool permit_spill(const struct device *device, enum event_kind kind, size_t size);

/* Says why a permitted request could not be spilled, once for each reason. */
void permit_explain_failure(struct device *device, size_t size);

/* Before each cuMemCreate, of which PyTorch makes many for one tensor. */
void permit_note_page(size_t size);

/* PyTorch has this thread's tensor, or has given up. */
void permit_note_tensor(void);
