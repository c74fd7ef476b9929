/* What the pools and devices tell the log. All of it does nothing where there is no log. */
#pragma once

#include "allocator/device/context.h"
#include "profile/stacks/call.h"

/* These need no lock, and must not be called with one. */

/* Once the driver has started. CUPTI comes now, in time to hear the program's first allocation. */
void events_prepare(void);

/* Before the first device. A process that only counts devices, as launchers do, gets no file. */
void events_start(void);

/* In the file on return. For device memory, call it with the failing context current. */
void events_failure(struct device *device, enum event_kind kind, size_t size,
                    enum event_cause cause);

/* These may be called under the device's lock. */

void events_device(const struct device *device);

/* The size is 0 for a call that the pools do not serve. */
void events_retry(const struct device *device, enum event_kind kind, size_t size,
                  enum event_cause cause, enum event_step step);

/* Of a block or a segment in one of the context's pools. */
struct range {
    const struct context *context;
    const struct pool *pool;
    CUdeviceptr address;
    size_t size;
};

static inline enum event_kind events_kind(const struct context *context, const struct pool *pool)
{
    return context_pool_is_pinned(context, pool) ? KIND_PINNED : KIND_DEVICE;
}

/* Needs the lock, and the block to be live. */
void events_alloc(struct context *context, struct pool *pool, CUdeviceptr address, bool reused);
void events_free(struct range block);

/* The moment to give to events_segment_alloc, where the driver's call is to be timed. */
uint64_t events_clock(void);
void events_segment_alloc(struct range segment, uint64_t began);

/* A segment on its way to the driver, perhaps with its one block. */
struct release_note {
    struct pending_free block;
    struct pending_free segment;
    bool has_block;
    bool has_segment;
};

/* Around the driver's free. `requested` is the size of the block that goes along, or 0. */
void events_release_begin(struct release_note *note, struct range segment, size_t requested);
void events_release_end(struct release_note *note, bool happened);

/* Needs the lock. For a pool whose context has died, before it forgets. */
void events_teardown(const struct context *context, const struct pool *pool);

/* Needs the lock, and drops it around the driver. Logs how full the card is, if that is due. */
void events_sample_card(struct context *context);
