/*
 * What to ask the driver for on a miss: the wanted segment, then 99% of the last try, then exactly
 * the request. The caller reserves, calls the driver with no lock held, and commits or cancels.
 */
#pragma once

#include "pool/pool.h"

struct growth {
    size_t request;
    size_t size; /* of the segment to ask for next */
    enum segment_kind kind;
    size_t reserved_risk;

    /* For a mapped segment, where `size` is what is to be backed. */
    uint64_t address;
    struct block *hole;
    bool is_least;

    /* The way down so far. */
    size_t wanted;
    unsigned steps;
    size_t last_step;
};

/*
 * The first plan that it can serve is for the device's initial segment. That is outside the
 * stranding budget, so it is never stretched to fit a larger request.
 */
struct growth growth_plan(struct pool *pool, size_t request);

/* Gives a mapped plan its place, anew for each ask. Where there is none, it becomes ordinary. */
void growth_place(struct growth *growth, struct pool *pool);

/* No more than the request. */
struct growth growth_exact(size_t request);

/* Moves to the next smaller size. False once exactly the request has been tried. */
bool growth_step_down(struct growth *growth, const struct policy *policy);

bool growth_is_exact(const struct growth *growth);

/* False where the limit refuses. Call it under the same hold of the lock as the plan or step. */
bool growth_reserve(struct growth *growth, struct usage *usage);
void growth_cancel(struct growth *growth, struct usage *usage);

enum growth_outcome {
    GROWTH_PLACED,         /* the request has the start of the segment */
    GROWTH_KEPT,           /* the initial segment is in, but a small request must not pin it */
    GROWTH_NO_HOST_MEMORY, /* the pool knows nothing of the segment, and its next plan is exact */
};

enum growth_outcome growth_commit(struct growth *growth, struct pool *pool, uint64_t address);

/* For a mapped plan. It takes the list, unless the host has no memory; the next plan is then exact.
 */
bool growth_commit_handles(struct growth *growth, struct pool *pool, struct segment *list);
