/*
 * Cutting partly used handles down to their pages in use, by copying those to new handles and
 * mapping these at the same addresses. Whichever step fails, the data stays where it can be
 * reached.
 */
#pragma once

#include "allocator/device/context.h"
#include "base/clock.h"

/* In place of a failure, it is worth a long wait. */
#define CUT_TIMEOUT_BEFORE_FAILURE (63 * SECOND)

/*
 * Hold no lock. Waits up to `timeout` for the devices to go idle, and holds the program
 * back for at most the last three seconds of that. Stops once it has freed `wanted` bytes, and
 * returns how many it has.
 */
size_t cut_handles(struct device *device, size_t wanted, uint64_t timeout);
