/*
 * Host memory in place of cuMemCreate's. The driver's one reference to each handle is ours, so
 * that it can be cached once the program's last handle and mapping have gone.
 */
#pragma once

#include "allocator/unpooled/charges.h"

/* These three need no lock. The first gives false where it cannot spill. */
bool handles_take(struct device *device, CUmemGenericAllocationHandle *handle, size_t size);
bool handles_has(CUmemGenericAllocationHandle handle);

/* As charges_spilled_in, but costs one load until something has been spilled. */
size_t handles_mapped_in(CUdeviceptr address, size_t size, struct spilled_mapping *last);

/* These two need the device's lock, and give the bytes released. The first never waits. */
size_t handles_release_cache_relock(struct device *device);

/* The spilled heaps' cache too. */
size_t handles_release_all_spilled_relock(struct device *device);
