/*
 * What is tried, and in which order, when memory is refused: "The ladder" in docs/design.md. Every
 * allocator walks this one table, and so does `gpupool replay`. Each applies the remedies itself.
 */
#pragma once

#include "pool/growth.h"

enum remedy {
    REMEDY_SMALLER_SEGMENT,
    REMEDY_FINISH_FREES,
    REMEDY_OWN_CACHE,
    REMEDY_DRIVERS_POOLS, /* of cudaMallocAsync and graphs, which only the limit minds */
    REMEDY_CUT_HANDLES,
    REMEDY_ASKERS_CACHE,
    REMEDY_FRAMEWORKS,
    REMEDY_NEIGHBOURS,
    REMEDY_OTHER_CACHES, /* of pinned memory, and of other devices */
    REMEDY_ANY_GAP,
    REMEDY_WAIT,
    REMEDY_MOVE_PAGES, /* to the host, for a request that is better off on the card than they are */
    REMEDY_HOST_MEMORY,
    REMEDY_NONE_LEFT
};

/* What one request has been through. Starts as all zero. */
struct attempt {
    struct growth growth;
    unsigned asks;
    bool limit_refused; /* the last ask; otherwise it was the card */
    size_t released;    /* bytes of cache */
    uint64_t waited;    /* nanoseconds */
    bool spilled;

    unsigned applied; /* a bit for each remedy */
    enum remedy next;
    unsigned times_in_a_row;
    unsigned spent; /* those that are not tried again until after a wait */
};

static inline bool attempt_has_had(const struct attempt *attempt, enum remedy remedy)
{
    return attempt->applied >> remedy & 1;
}

/* False where the remedy does not apply, or has changed nothing. It may drop the pool's lock. */
typedef bool remedy_function(void *data, enum remedy remedy);

/* Applies remedies until one has had an effect, and gives that one. */
enum remedy ladder_next(struct attempt *attempt, remedy_function *apply, void *data);

/* Whether it is worth asking the driver again after it. The others can only help a pool. */
bool ladder_asks_after(enum remedy remedy);

/* A pool's miss. Callers put it first in a record of their own, which their steps convert it to. */
struct ladder {
    const struct ladder_steps *steps;
    struct pool *pool;
    size_t request;
    size_t capacity; /* of the card; 0 for memory that is elsewhere */
    bool dedicated;  /* the request wants a segment of its own */
    struct attempt *attempt;
    uint64_t address; /* 0 until served */
};

enum ladder_outcome {
    LADDER_SUCCESS,
    LADDER_OUT_OF_MEMORY,
    LADDER_ERROR /* any other, which ends the ladder at once */
};

/* A step may drop the pool's lock for a while. */
struct ladder_steps {
    /* Brings the cache under its cap, which by now counts the coming segment. */
    void (*trim_cache)(struct ladder *ladder);
    /* For a pool that maps. Opens its range if it can, and waits until no change is under way. */
    void (*ready_range)(struct ladder *ladder);
    /* Commits or cancels the attempt's growth, and sets `address` if that placed the request. */
    enum ladder_outcome (*ask_driver)(struct ladder *ladder);
    /* False once the pool's memory has gone with its context. NULL where it cannot. */
    bool (*pool_lives)(const struct ladder *ladder);
    remedy_function *apply; /* its data is the ladder */
};

/* Where it runs out after REMEDY_HOST_MEMORY has been applied, the caller may take that. */
enum ladder_outcome ladder_run(struct ladder *ladder);
