/* The library's own pool and ladder, on an idle card with no neighbours. */
#pragma once

#include "base/settings.h"
#include "profile/log/event.h"

struct call {
    uint64_t t;
    uint64_t size; /* 0 for a free */
    /* A free's is the index of the call that it undoes. An allocation's is the model's to fill. */
    uint64_t allocation;
    bool pooled;
    bool is_handle;    /* from cuMemCreate */
    bool pages_out;    /* managed memory, which only the limit refuses */
    bool was_retained; /* stream-ordered, from memory that the driver's pool was made to keep */
    bool was_hit;
    bool is_spilled; /* for the model to fill */
};

/* What one process asked of one device. */
struct recording {
    int device;
    size_t capacity;
    struct call *calls;
    size_t count;
};

/* Memory that is not pooled counts in both peaks. */
struct outcome {
    uint64_t allocations;
    uint64_t pooled;
    uint64_t hits;
    uint64_t refusals;
    uint64_t peak_live;
    uint64_t peak_held;
    uint64_t peak_spilled;
};

struct outcome model_replay(struct recording *recording, const struct settings *settings);

/*
 * In whole MiB: a limit under which nothing is refused or spilled, though something is with 1 MiB
 * less. It is SIZE_UNLIMITED where the card itself is too small.
 */
size_t model_smallest_limit(struct recording *recording, const struct settings *settings);
