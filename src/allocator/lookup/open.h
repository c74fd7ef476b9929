/* What the first use of CUDA and of each device sets going. Hold no lock. */
#pragma once

#include "allocator/device/device.h"

/* Once the driver has started. CUPTI comes now, in time to hear the program's first allocation. */
void open_profiling(void);

/* Made at the first call, and never freed. NULL where that fails. */
struct device *open_device(CUdevice ordinal);
