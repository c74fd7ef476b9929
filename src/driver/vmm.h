/* The driver's calls for handles of memory, and for their mappings. None of them waits. */
#pragma once

#include <stdint.h>

#include "driver/abi.h"

CUresult vmm_create(CUmemGenericAllocationHandle *handle, size_t size, int ordinal);

/* Near that device. It is refused where the host cannot spare it. */
CUresult vmm_create_on_host(CUmemGenericAllocationHandle *handle, size_t size, int ordinal);

/* `ordinals` is the set of devices that may use it. After a failure, nothing is mapped. */
CUresult vmm_map(CUdeviceptr address, size_t size, CUmemGenericAllocationHandle handle,
                 uint64_t ordinals);

/* For memory that the program already has at that address. It keeps trying, and then warns. */
void vmm_map_again(CUdeviceptr address, size_t size, CUmemGenericAllocationHandle handle,
                   uint64_t ordinals);

CUresult vmm_allow(CUdeviceptr address, size_t size, uint64_t ordinals);
