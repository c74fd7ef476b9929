/*
 * A context's pinned buffers. A copy goes through them piece by piece: while the workers fills or
 * drains one, the device works on another. For one caller at a time, with the context current.
 */
#pragma once

#include "allocator/device/context.h"

struct ring;

struct ring_copy {
    char *host;
    CUdeviceptr device;
    size_t size;
    CUstream stream;
    bool to_device;
};

/* Made at the first call, and gone with the context. NULL where it could not be made. */
struct ring *ring_of(const struct context *context, unsigned long long id);

/* After an error any of the bytes may have been copied. Either way, none is still on its way. */
CUresult ring_copy(struct ring *ring, const struct ring_copy *copy);
