/*
 * Telling the log and the user of an allocation that failed. Hold no lock; for device memory, have
 * the failing context current.
 */
#pragma once

#include "allocator/device/device.h"
#include "profile/log/event.h"

/* In the file on return. */
void oom_report_log(struct device *device, enum event_kind kind, size_t size,
                    enum event_cause cause);

/* With GPUPOOL_STATS, each time. Without, once a device, and only where gpupool may be the cause.
 */
void oom_report_print(struct device *device, const struct attempt *attempt);

/* Adds the steps that an allocation took, in words. */
void oom_report_add_ladder(struct message *message, const struct attempt *attempt);
