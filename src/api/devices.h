/* From an ordinal to a context, for a program that may not have started CUDA. */
#pragma once

#include "api/status.h"

/* Loads the driver and starts gpupool, but not CUDA. */
gpupool_status devices_load_driver(void);

/* Starts CUDA where need be, to count the devices. */
gpupool_status devices_check(int ordinal);

/*
 * Checks the ordinal, and makes a context of that device current until driver_leave_context: the
 * thread's own where it is that device's, and otherwise the primary one, as the runtime would.
 */
gpupool_status devices_enter(int ordinal, bool *pushed);
