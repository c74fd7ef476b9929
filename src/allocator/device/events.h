/* What the heaps and devices tell the log and the other watchers. Nothing here waits for the
 * writer. */
#pragma once

#include "allocator/device/context.h"
#include "profile/stacks/call.h"

struct event events_describe_device(const struct device *device);
void events_device(const struct device *device);

/* Needs the device's lock. */
struct event events_describe_spill(const struct device *device);

/* The size is 0 for a call that the pools do not serve. */
void events_retry(const struct device *device, enum event_kind kind, size_t size,
                  enum event_cause cause, enum event_step step);

/* These need the device's lock, which keeps the log in the pool's own order. */
void events_alloc(const struct heap *heap, const struct block *block, bool reused);
void events_free(struct heap_span block);
void events_export(struct heap_span block);

/* The moment to give to events_segment_alloc, where the driver's call is to be timed. */
uint64_t events_clock(void);
void events_segment_alloc(struct heap_span segment, uint64_t began);

/* A segment on its way to the driver, perhaps with its one block. */
struct release_note {
    struct pending_free block;
    struct pending_free segment;
    bool has_block;
    bool has_segment;
};

/* Around the driver's free. `requested` is the size of the block that goes along, or 0. */
void events_release_begin(struct release_note *note, struct heap_span segment, size_t requested);
void events_release_end(struct release_note *note, bool happened);

/* Needs the lock. For a heap whose context has died, before it forgets. */
void events_teardown(const struct heap *heap);

/* Needs the lock. Logs how full the card is, if that is due. */
void events_sample_card_relock(struct context *context);
