/* What the scenarios share in which a program maps memory itself. */
#pragma once

#include "scenario.h"

extern const CUmemAllocationProp exportable;
extern const CUmemAccessDesc read_write;

/* A handle with addresses of its own, as JAX's platform allocator makes for each array. */
struct buffer {
    CUmemGenericAllocationHandle handle;
    CUdeviceptr address;
    size_t size;
};

struct buffer take_buffer(size_t size);
void map_buffer(const struct buffer *buffer);
void give_back_buffer(struct buffer buffer);

/* Takes and gives back so often that one of that size is then cached. Gives the last. */
struct buffer cycle_buffer(size_t size);
