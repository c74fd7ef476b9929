/* The frees, of our blocks or not. Each returns what the bare driver would. Hold no lock. */
#pragma once

#include "driver/abi.h"

CUresult free_device(CUdeviceptr address);
CUresult free_pinned(void *address);

/* For a dispensable block that no work uses any more. It never waits, and calls no driver. */
void free_unused_pinned(void *address);

/* Stream 0 is the legacy stream. */
CUresult free_async(CUdeviceptr address, CUstream stream);

/* Device or pinned memory, whichever it is. */
CUresult free_any(void *address);
