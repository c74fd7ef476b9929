/* The part of `gpupool doctor` that runs with the library preloaded, as any CUDA program would. */
#pragma once

#include <stdbool.h>

/* Prints one line of the verdict, and passes `good` through. */
__attribute__((format(printf, 2, 3))) bool probe_tell(bool good, const char *format, ...);

/* Allocates on each device, writes and reads the block, frees it and does so again. */
bool probe_driver(void);
