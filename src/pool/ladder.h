/*
 * The order of the steps after a miss, from a new segment down to a failure: "The ladder" in
 * docs/design.md. The library and `gpupool replay` each give it their way to take a step.
 */
#pragma once

#include "pool/growth.h"

/* What one allocation went through after a miss. */
struct attempt {
    struct growth growth;
    unsigned asks;
    bool limit_refused; /* the last ask; otherwise it was the card */
    bool reclaimed;     /* it finished pending frees, and turned to the cache */
    size_t released;    /* bytes of that cache */
    bool asked_frameworks;
    bool asked_neighbours;
    bool spilled;
    uint64_t rescue_began; /* these two are the caller's, in nanoseconds */
    uint64_t waited;
};

/* One miss. Callers put it first in a record of their own, which their steps convert it to. */
struct ladder {
    const struct ladder_steps *steps;
    struct pool *pool;
    size_t request;
    size_t capacity; /* of the card; 0 for memory that is elsewhere */
    bool dedicated;  /* the request wants a segment of its own */

    uint64_t address; /* 0 until served */
    struct attempt attempt;
};

enum ladder_outcome {
    LADDER_SUCCESS,
    LADDER_OUT_OF_MEMORY,
    LADDER_ERROR /* any other, which ends the ladder at once */
};

/* What was done between a refusal and the next ask. */
enum ladder_remedy {
    REMEDY_SMALLER_SEGMENT,
    REMEDY_OWN_CACHE,
    REMEDY_FRAMEWORKS,
    REMEDY_NEIGHBOURS
};

/* A step may drop the pool's lock for a while. */
struct ladder_steps {
    /* Brings the cache under its cap, which by now counts the coming segment. */
    void (*trim_cache)(struct ladder *ladder);
    /* Commits or cancels the attempt's growth, and sets `address` if that placed the request. */
    enum ladder_outcome (*ask_driver)(struct ladder *ladder);
    /* Gives the bytes released. */
    size_t (*release_cache)(struct ladder *ladder);

    /* These two are for a pool that maps. The first opens its range if it can, and waits until
       no change to it is under way. The second cuts enough handles for the request, if it can. */
    void (*ready_range)(struct ladder *ladder);
    size_t (*cut_handles)(struct ladder *ladder);
    /* Serves the request from host memory, and sets `address`. NULL for a pool that cannot. */
    bool (*spill)(struct ladder *ladder);

    /* The rest may be NULL, where there are no other threads or processes. */

    /* False once the pool's memory has gone with its context. */
    bool (*pool_lives)(const struct ladder *ladder);
    void (*note_retry)(const struct ladder *ladder, enum ladder_remedy remedy);
    void (*finish_frees)(struct ladder *ladder);
    /* The one that is asking, and then the others. False where none has emptied its cache. */
    bool (*ask_own_framework)(struct ladder *ladder);
    bool (*ask_frameworks)(struct ladder *ladder);
    /* False where the card has no other process to ask. */
    bool (*ask_neighbours)(struct ladder *ladder);
    /* Until when to go on trying; and a pause that gives false once that time has passed. */
    uint64_t (*deadline)(struct ladder *ladder);
    bool (*pause_before)(struct ladder *ladder, uint64_t deadline);
};

enum ladder_outcome ladder_run(struct ladder *ladder);
