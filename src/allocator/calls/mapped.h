/* Memory from cuMemCreate, which lasts until its last handle and its last mapping have gone. */
#pragma once

#include "driver/abi.h"

CUresult mapped_create(CUmemGenericAllocationHandle *handle, size_t size,
                       const CUmemAllocationProp *properties, unsigned long long flags);
CUresult mapped_retain(CUmemGenericAllocationHandle *handle, void *address);
CUresult mapped_release(CUmemGenericAllocationHandle handle);
CUresult mapped_export(void *exported, CUmemGenericAllocationHandle handle,
                       CUmemAllocationHandleType type, unsigned long long flags);
