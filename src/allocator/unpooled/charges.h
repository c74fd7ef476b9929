/*
 * What the program has from the allocators that we do not pool.
 * A charge is one allocation, and lasts while any claim is on it. Hold no lock.
 */
#pragma once

#include "allocator/device/context.h"
#include "profile/log/event.h"

/* The ways in which a program keeps memory alive. */
enum claim_kind {
    CLAIM_ADDRESS,
    CLAIM_ARRAY,
    CLAIM_HANDLE,
    CLAIM_MAPPING,
    CLAIM_KINDS
};

struct charge {
    struct device *device;         /* NULL where it is outside the limit */
    const struct context *context; /* NULL where it outlives contexts */
    uint32_t ordinal;
    enum event_kind kind;
    enum event_source source;
    bool is_hit; /* see retention.h */
    uint64_t key;
    size_t size;
    atomic_uint claims;
};

struct claim;

/* For bytes that the device's usage counts already. Without host memory: NULL, and not counted. */
struct charge *charges_create(struct device *device, const struct context *context,
                              enum event_kind kind, size_t size);

/* One of these follows, once the driver has given the address or handle `key`, or has failed. */
void charges_open(struct charge *charge, uint64_t key);
void charges_discard(struct charge *charge);

/* For the log alone: an allocation that has been made, outside the limit. It calls no CUDA. */
void charges_note(struct event allocation, const struct context *context);

/* The same for memory of a kind that we pool, which the driver has served itself. */
void charges_note_bypass(const struct context *context, enum event_kind kind, uint64_t address,
                         size_t size);

void charges_note_mapping(uint64_t handle, uint64_t address, size_t size);
void charges_note_retain(uint64_t handle, uint64_t address);

/*
 * Around the driver's free, after which the key may at once name something else. They take one
 * claim for each key in the span, and put them back if the free fails. The result passes through.
 */
struct claim *charges_take(enum claim_kind kind, uint64_t key, size_t span);
CUresult charges_settle(struct claim *claims, CUresult result);

/* For a context that has died. Unlike the rest, it needs the device's lock. */
void charges_forget(const struct context *context);
