/* The driver's own pools, behind cudaMallocAsync and graphs, and what they hold. Hold no lock. */
#pragma once

#include <sched.h>

#include "allocator/device/device.h"
#include "driver/driver.h"

/* They take memory from the card in pieces of this size. */
#define STREAM_POOLS_PIECE (32 * MIB)

/* Whether the program has allocated from one, and whether a graph of its allocates. */
bool stream_pools_are_used(void);
void stream_pools_note_use(bool is_counted);
bool stream_pools_serve_graphs(void);
void stream_pools_note_graph_use(void);

/* cuStreamSynchronize or cuEventSynchronize, which would have them give up what they keep. */
#define WAIT_WITHOUT_TRIMMING(family, handle)                                                \
    ({                                                                                       \
        CUresult waited;                                                                     \
        while ((waited = stream_pools_are_used()                                             \
                             ? DRIVER(family##Query, handle)                                 \
                             : DRIVER(family##Synchronize, handle)) == CUDA_ERROR_NOT_READY) \
            sched_yield();                                                                   \
        waited;                                                                              \
    })

/* The device of a place in memory: CU_DEVICE_CPU for the host, or else CU_DEVICE_INVALID. */
CUdevice stream_pools_device_at(CUmemLocation location);

/* Where a pool's memory is. The first device that is given for it counts. */
CUdevice stream_pools_place(CUmemoryPool pool, CUdevice ordinal);

/* Whether the program has set the pool's release threshold, even to 0. */
void stream_pools_note_own_threshold(CUmemoryPool pool);
bool stream_pools_has_own_threshold(CUmemoryPool pool);

/* One that is a size. 0 where the driver does not say. */
size_t stream_pools_attribute(CUmemoryPool pool, CUmemPool_attribute attribute);

/* The driver's call, which must not meet a measurement. */
CUresult stream_pools_destroy(CUmemoryPool pool);

/* What they hold beyond the allocations that are counted, whether or not there is a limit. */
struct stream_pools_use {
    size_t live;     /* in allocations that were not counted one by one */
    size_t retained; /* the rest */
};

struct stream_pools_use stream_pools_uncounted(struct device *device);

/* For each free's wait: whether a synchronise would take memory from a pool that is in use. */
bool stream_pools_must_not_be_trimmed(CUdevice ordinal);

/* Brings the device's usage up to date. Trimming first releases what the driver knows to be free.
 */
void stream_pools_measure(struct device *device, bool trim);
