/* Questions about an address, answered for its block and not for the segment around it. */
#pragma once

#include "driver/abi.h"

/* Never mapped. The driver is asked about it in place of a free address, for its own answer. */
#define POINTER_NOWHERE ((CUdeviceptr)1)

CUresult pointer_get_range(CUdeviceptr *base, size_t *size, CUdeviceptr address);
CUresult pointer_get_attribute(void *value, CUpointer_attribute attribute, CUdeviceptr address);
CUresult pointer_get_attributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                CUdeviceptr address);
CUresult pointer_set_attribute(const void *value, CUpointer_attribute attribute,
                               CUdeviceptr address);
CUresult pointer_get_host_flags(unsigned *flags, void *address);
CUresult pointer_get_device_pointer(CUdeviceptr *on_device, void *address, unsigned flags);

/* For a block that is being freed. Hold no lock. */
void pointer_clear_sync_memops(CUdeviceptr address);
