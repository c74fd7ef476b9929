/* What a log says of PyTorch's tensors on a device, and the snapshots that the library took. */
#pragma once

#include "cli/stacks/stacks.h"
#include "profile/verdict/snapshot.h"

/* Starts as all zero. */
struct tensor_account {
    struct snapshot next; /* the latest totals, and the rows for the next failure or peak */
    bool has_each;        /* the log has an event for each */
    uint64_t allocations;
    uint64_t failures;
    uint64_t peak;
    uint64_t peak_reserved;
    uint64_t peak_in_use; /* with the other libraries' blocks; 0 where the log has no `peak` */
    struct snapshot at_peak;
};

/* For a `tensors`, `holder` or `peak` event. The names stay with the stacks. */
void tensors_add(struct tensor_account *tensors, const struct event *event, struct stacks *stacks);

/* What belongs to the failure that is being read. */
struct snapshot tensors_take_snapshot(struct tensor_account *tensors);

static inline bool tensors_are_seen(const struct tensor_account *tensors)
{
    return tensors->next.tensors.are_seen;
}

static inline bool tensors_are_blocks(const struct tensor_account *tensors)
{
    return tensors->next.tensors.in_blocks;
}
