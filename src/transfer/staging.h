/* GPUPOOL_COPY_THREADS: which copies go through a ring of pinned buffers. Hold no lock. */
#pragma once

#include "base/size.h"
#include "driver/abi.h"

/*
 * From half this size the driver, too, holds the caller until the stream's earlier work has ended.
 * A smaller copy would wait where it did not, and gain nothing.
 */
#define STAGING_LEAST_SIZE (8 * MIB)

enum staging_ways {
    STAGING_TO_DEVICE = 1,
    STAGING_TO_HOST = 2,
    STAGING_EITHER_WAY = STAGING_TO_DEVICE | STAGING_TO_HOST
};

/*
 * True where the copy is complete. Otherwise it is the driver's to make from the start, or to
 * refuse in its own way. Stream 0 is the legacy stream.
 */
bool staging_copy(enum staging_ways ways, CUdeviceptr to, CUdeviceptr from, size_t size,
                  CUstream stream);
