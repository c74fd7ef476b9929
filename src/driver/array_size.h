/*
 * The bytes in a CUDA array, without the driver's padding. The driver tells a size only for an
 * array made for the purpose, and destroying that would wait for the device.
 */
#pragma once

#include "driver/abi.h"

/* 0 for a null shape, or one that gets its memory later; SIZE_MAX for an absurd one. */
size_t array_size(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels);
size_t array_size_flat(const CUDA_ARRAY_DESCRIPTOR *shape);

/* In bytes, and never too many. */
size_t array_size_of_element(const CUDA_ARRAY3D_DESCRIPTOR *shape);
