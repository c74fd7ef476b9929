/* The host memory of blocks: taken in slabs and recycled, so that a steady hit needs no malloc. */
#pragma once

#include "pool/segment.h"

struct records {
    struct slab *slabs;
    struct block *spare;
};

/* Uninitialised. NULL where the host has no memory. */
struct block *records_take(struct records *records);
void records_recycle(struct records *records, struct block *block);

/* Once none is in use. */
void records_clear(struct records *records);
