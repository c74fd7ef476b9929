/* What the user reads on standard error: out-of-memory reports, and the summary at exit. */
#pragma once

#include "allocator/device/device.h"

/*
 * With GPUPOOL_STATS, each time. Without, once a device, and only where gpupool may be the cause.
 * Call it with the failing context current and no lock held.
 */
void oom_report(struct device *device, const struct attempt *attempt);
