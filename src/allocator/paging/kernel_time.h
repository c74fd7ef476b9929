/* Timing the kernels that use host memory, which is part of what spilling costs. Hold no lock. */
#pragma once

#include "allocator/device/device.h"

/* The result of a launch, which is timed unless the device is NULL. */
#define TIMED_IF_ON_HOST(owner, stream, launch)                        \
    ({                                                                 \
        struct device *slowed = (owner);                               \
        bool is_timed = slowed && kernel_time_begin(slowed, (stream)); \
        CUresult timed = (launch);                                     \
        if (is_timed)                                                  \
            kernel_time_end(slowed, (stream));                         \
        timed;                                                         \
    })

bool kernel_time_begin(struct device *device, CUstream stream);
void kernel_time_end(struct device *device, CUstream stream);

/* Adds those that have ended to the device's history. */
void kernel_time_collect(struct device *device);
