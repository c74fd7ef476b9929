/* GPUPOOL_COPY_THREADS: which copies go through a ring of pinned buffers. Hold no lock. */
#pragma once

#include "base/size.h"
#include "driver/abi.h"
#include "transfer/route.h"

/* The driver makes a smaller copy in about the time that it takes to wake a thread. */
#define STAGING_LEAST_SIZE MIB

enum staging_ways {
    STAGING_TO_DEVICE = 1,
    STAGING_TO_HOST = 2,
    STAGING_EITHER_WAY = STAGING_TO_DEVICE | STAGING_TO_HOST
};

/* The program's call. Stream 0 is the legacy stream. */
struct staging_call {
    enum staging_ways ways;
    CUdeviceptr to;
    CUdeviceptr from;
    size_t size;
    CUstream stream;
    bool is_async;

    /* Set where the driver's time for the copy is wanted. */
    struct routes *routes;
    struct routed_copy routed;
    uint64_t began;
};

/*
 * For a copy of STAGING_LEAST_SIZE or more. True where it has been made. Otherwise it is the
 * driver's to make from the start, or to refuse in its own way, and its result goes through
 * staging_note_driver.
 */
bool staging_copy(struct staging_call *call);
CUresult staging_note_driver(const struct staging_call *call, CUresult result);

/* Before a context ends. A signal handler that calls exit can end one amid its own thread's copy.
 */
void staging_abandon(void);
