/* Memory from cuMemCreate, which lasts until its last handle and its last mapping have gone. */
#pragma once

#include "driver/abi.h"

CUresult program_handles_create(CUmemGenericAllocationHandle *handle, size_t size,
                                const CUmemAllocationProp *properties, unsigned long long flags);
CUresult program_handles_retain(CUmemGenericAllocationHandle *handle, void *address);
CUresult program_handles_release(CUmemGenericAllocationHandle handle);
CUresult program_handles_export(void *exported, CUmemGenericAllocationHandle handle,
                                CUmemAllocationHandleType type, unsigned long long flags);
