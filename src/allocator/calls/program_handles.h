/* The program's own calls for mapped memory. Pooled handles are in handles.h, and others in
 * charges.h. */
#pragma once

#include "driver/abi.h"

CUresult program_handles_create(CUmemGenericAllocationHandle *handle, size_t size,
                                const CUmemAllocationProp *properties, unsigned long long flags);
CUresult program_handles_map(CUdeviceptr address, size_t size, size_t offset,
                             CUmemGenericAllocationHandle handle, unsigned long long flags);
CUresult program_handles_retain(CUmemGenericAllocationHandle *handle, void *address);
CUresult program_handles_unmap(CUdeviceptr address, size_t size);
CUresult program_handles_release(CUmemGenericAllocationHandle handle);
CUresult program_handles_export(void *exported, CUmemGenericAllocationHandle handle,
                                CUmemAllocationHandleType type, unsigned long long flags);
