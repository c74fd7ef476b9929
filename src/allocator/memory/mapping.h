/* GPUPOOL_SEGMENTS=mapped: the driver's side of a context's range. These need the device's lock. */
#pragma once

#include "allocator/device/context.h"
#include "pool/growth.h"
#include "pool/range.h"

/* Opens the range, unless the process cannot use one. Returns with no change under way. */
void mapping_ready_relock(struct heap *heap);

/* Backs what the growth has reserved. A success need not have done so, where it cannot be done. */
CUresult mapping_grow_relock(struct heap *heap, struct growth *growth);

/* After mapping_ready_relock. Adds pages of host memory, so that the request fits. */
bool mapping_grow_on_host_relock(struct heap *heap, size_t request);

enum mapping_release {
    MAPPING_SURPLUS, /* these two never wait */
    MAPPING_ALL_IF_DONE,
    MAPPING_ALL
};

/* Gives back wholly free handles, which stalls no launch. Returns the bytes. */
size_t mapping_release_relock(struct heap *heap, enum mapping_release which);

/*
 * For a context that has died, and whose handles would outlive it. The pool still has to forget,
 * and then the bytes that this gives are to be taken from `off_card`.
 */
size_t mapping_release_dead_relock(struct heap *heap);

/* Lets a peer reach the handles, and serves later requests from ordinary segments. */
CUresult mapping_open_to_peers_relock(struct heap *heap);

/* Serves the device's later requests from ordinary segments, and says why the first time. */
void mapping_end_relock(struct device *device, const char *reason);

/* Stops pages from moving where a network card could reach them. For now and then. No lock. */
void mapping_look_for_network_cards(void);

/* Whether setting GPUPOOL_SPILL would give this program pages, and break none of it. No lock. */
bool mapping_would_let_pages_move(struct device *device);

/* For cut.c. No other thread changes the handles, nor does the context end, until the second. */
bool mapping_begin_change_relock(struct heap *heap);
void mapping_end_change(struct heap *heap);

/* For cut.c too, without the lock. Makes a new handle a page, where the device uses those. */
void mapping_let_move(const struct heap *heap, struct segment *handle, bool is_in_graph);

/* The set of devices that use the range. */
static inline uint64_t mapping_users(const struct heap *heap)
{
    return heap->context->peer_devices | (uint64_t)1 << heap->context->device->ordinal;
}
