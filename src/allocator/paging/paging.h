/*
 * When pages move: for a new tensor, for a launch that names them, for another allocator, and once
 * there is room. Hold no lock.
 */
#pragma once

#include "allocator/device/capture.h"
#include "allocator/device/process.h"
#include "allocator/paging/kernel_time.h"
#include "allocator/paging/pages.h"
#include "driver/launch.h"

/* Before the program gets a new block, from any heap. It has memory afterwards. */
void paging_note_block(const struct heap *heap, uint64_t address, size_t size);

/* The same for PyTorch's report of a tensor. A negative size is a free. */
void paging_note_tensor(struct device *device, uint64_t address, int64_t size);

extern _Atomic uint64_t paging_watched_devices;

/* Whether launches are to be noted. A job that fits is watched only while it captures a graph. */
static inline bool paging_watches_launches(void)
{
    return UNLIKELY(process_moves_memory) &&
           (paging_watched_devices || (capture_any_open() && pages_may_be_in(0, SIZE_MAX)));
}

/* Before a launch, or with NULL before a graph's. Gives a device whose host memory it will use. */
struct device *paging_note_launch(const struct launch *launch);

/* Gives so much of the card back to the driver, if it can. Returns the bytes. */
size_t paging_make_room(struct device *device, size_t wanted, enum page_class last_to_leave,
                        bool spares_blocks);

/* Whether the job has lately needed more than the card, so that emptying a cache would not do. */
bool paging_is_under_way(const struct device *device);

/* For each round of the background thread. */
void paging_tend(struct device *device);
