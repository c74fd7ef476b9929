/*
 * The driver refuses a copy or memset that leaves its allocation, or names a freed one. It knows
 * only our segments, so the same is checked here for blocks. Each gives false where the call is to
 * be refused, and true for memory that is not ours. Hold no lock.
 */
#pragma once

#include "driver/abi.h"

bool bounds_hold(CUdeviceptr address, size_t size);
bool bounds_hold_copy(CUdeviceptr to, CUdeviceptr from, size_t size);

/* Rows of `width` elements, which start `pitch` bytes apart. */
bool bounds_hold_rows(CUdeviceptr address, size_t element, size_t width, size_t pitch, size_t rows);

/* These take NULL too, and leave it to the driver. */
bool bounds_hold_2d(const CUDA_MEMCPY2D *copy);
bool bounds_hold_3d(const CUDA_MEMCPY3D *copy);
bool bounds_hold_memset(const CUDA_MEMSET_NODE_PARAMS *memset);
bool bounds_hold_batch(const CUdeviceptr *to, const CUdeviceptr *from, const size_t *sizes,
                       size_t count);
bool bounds_hold_3d_batch(const struct abi_batch_copy *copies, size_t count);
