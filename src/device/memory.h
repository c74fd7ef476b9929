/* The driver's memory calls, served from the pools. Each returns what the bare driver would. */
#pragma once

#include "driver/abi.h"

CUresult memory_allocate(CUdeviceptr *address, size_t size);
CUresult memory_free(CUdeviceptr address);

/* Stream 0 is the legacy stream. */
CUresult memory_free_async(CUdeviceptr address, CUstream stream);

CUresult memory_export(CUipcMemHandle *handle, CUdeviceptr address);
