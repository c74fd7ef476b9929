/* The driver's memory calls, served from the pools. Each returns what the bare driver would. */
#pragma once

#include "driver/abi.h"

/* allocate.c */
CUresult memory_allocate(CUdeviceptr *address, size_t size);
CUresult memory_allocate_pitched(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                                 unsigned element_size);
CUresult memory_allocate_pinned(void **address, size_t size, unsigned flags);

/* What the C API and the copy ring can ask for beyond those. */
struct memory_request {
    size_t size;
    bool pinned;
    unsigned pinned_flags;
    bool dedicated;      /* a segment of its own, which leaves with it */
    bool dispensable;    /* pinned memory of our own, whose failure is not the program's */
    uint64_t wait_until; /* for a free, in place of failing */
};

CUresult memory_allocate_as(CUdeviceptr *address, struct memory_request request);

/* free.c. Stream 0 is the legacy stream. */
CUresult memory_free(CUdeviceptr address);
CUresult memory_free_async(CUdeviceptr address, CUstream stream);
CUresult memory_free_pinned(void *address);
CUresult memory_free_any(void *address);

/* export.c */
CUresult memory_export(CUipcMemHandle *handle, CUdeviceptr address);

/* info.c */
CUresult memory_get_info(size_t *free_bytes, size_t *total);
CUresult memory_get_total(size_t *total, CUdevice ordinal);
