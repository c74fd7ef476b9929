/*
 * What the program has from the allocators that we do not pool, kept only for a limit or a log.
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

struct charge;
struct claim;

bool charges_are_tracked(void);

/*
 * Before the driver's call; these fail where the limit refuses. They leave `*charge` alone where
 * there is nothing to count. Memory admitted in a context ends with it.
 */
CUresult admit_in_context(struct charge **charge, enum event_kind kind, size_t size);
CUresult admit_on_stream(struct charge **charge, CUstream stream, size_t size);
CUresult admit_on_device(struct charge **charge, CUdevice ordinal, size_t size);

/* After the driver's call. The key is 0 where that failed. */
void charges_record(struct charge *charge, CUresult result, uint64_t key);

/* For the log alone: an allocation that has been made, outside the limit. It calls no CUDA. */
void charges_note(struct event allocation, const struct context *context);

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
