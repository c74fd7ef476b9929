/*
 * A device's default stream-ordered pool gives its free memory back at each synchronise, unless its
 * release threshold is raised. gpupool raises it for a program that takes such memory again, and
 * has set no threshold of its own. What the pool then retains is part of the cache. Hold no lock.
 */
#pragma once

#include "allocator/device/context.h"

/* For each allocation. Whether to watch one that nobody else wants to hear of, as a sample. */
bool retention_note_call(void);

struct retention_watch {
    struct context *context; /* NULL where the pool is not ours to manage */
    size_t held_before;
};

enum retention_outcome {
    RETENTION_NONE,
    RETENTION_MISS,
    RETENTION_HIT
};

/* Around an allocation from the pool, outside a capture. The second follows only a success. */
struct retention_watch retention_begin(struct context *context, CUmemoryPool pool);
enum retention_outcome retention_end(struct retention_watch watch);

/* Brings the usage's figure up to date. */
void retention_measure(struct device *device);

/* Both return the bytes that went back. The first is for each of the background thread's rounds. */
size_t retention_tend(struct device *device);
size_t retention_give_back(struct device *device);

/* The program's calls, which see the pool as it would be without gpupool. */
CUresult retention_get_attribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value);
CUresult retention_set_attribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value);
