/*
 * Cutting partly used handles down to their pages in use, by copying those to new handles and
 * mapping these at the same addresses. Whichever step fails, the data stays where it can be
 * reached.
 */
#pragma once

#include "allocator/device/context.h"

/*
 * Needs the device's lock, a sealed gate and idle devices. Stops once it has freed `wanted` bytes,
 * and returns how many it has.
 */
size_t cut_handles_relock(struct heap *heap, size_t wanted);
