/* The allocations that we pool. Each returns what the bare driver would. Hold no lock. */
#pragma once

#include "allocator/calls/miss.h"

CUresult allocate_device(CUdeviceptr *address, size_t size);
CUresult allocate_pitched(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                          unsigned element_size);
CUresult allocate_pinned(void **address, size_t size, unsigned flags);

/* For the C API and the copy ring, which can ask for more than those. */
CUresult allocate_as(CUdeviceptr *address, const struct block_request *request);
