/*
 * One staged copy. It goes through a ring piece by piece: while the workers fill or empty one slot,
 * the device works on another. Only the calling thread talks to the driver.
 */
#pragma once

#include "transfer/ring.h"
#include "transfer/workers.h"

struct pageable_copy {
    char *host;
    CUdeviceptr device;
    size_t size;
    CUstream stream;
    bool to_device;
    bool may_wait; /* for the stream. If not, it goes to the device and fits one slot. */
};

/* Comes first, and needs no ring. False where a page is guarded or unmapped. */
bool pipeline_fault_in(const struct pageable_copy *copy, struct workers_job *job);

/*
 * False after an error, or where other threads keep the stream busy. Any of the bytes may then have
 * been copied, but none is still on its way to the host.
 */
bool pipeline_copy(const struct pageable_copy *copy, struct ring *ring, struct workers_job *job);
