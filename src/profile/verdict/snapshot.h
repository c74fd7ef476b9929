/* Who holds a device's memory at one moment, in brief. Its names are safe to print, and outlast it.
 */
#pragma once

#include "profile/log/event.h"

enum {
    SNAPSHOT_LINES = 5,
    SNAPSHOT_INNER_LINES = 3,
    SNAPSHOT_LIBRARIES = 3,
    SNAPSHOT_PROCESSES = 3
};

struct holder_row {
    const char *name;
    uint64_t bytes;
    uint64_t growth; /* of a line that keeps growing from step to step; or 0 */
    uint32_t steps;  /* in which it did */
    enum event_basis basis;
    uint64_t rate;   /* of that growth, in bytes a second; or 0 */
    uint64_t cached; /* of another process's bytes, free in its PyTorch's cache */
};

struct holder_rows {
    struct holder_row of[SNAPSHOT_LINES]; /* most bytes first */
    size_t count;
};

/* PyTorch's memory, where its tensors are seen. */
struct tensor_totals {
    bool are_seen;
    uint64_t live;
    uint64_t reserved; /* for the tensors and the cache together */
    /* Parts of the cache, known only at a failure. */
    uint64_t idle;       /* what empty_cache() would give back */
    uint64_t in_graphs;  /* what is kept for CUDA graphs */
    bool in_blocks;      /* each tensor is an allocation of its own */
    uint64_t swings;     /* of the tensors' total before a failure: about one for each step */
    uint64_t plugged_in; /* in further tensors, which another allocator serves; not logged */
};

struct snapshot {
    struct tensor_totals tensors;
    struct holder_rows rows[ROLES];
};

static inline uint64_t tensor_totals_cached(struct tensor_totals totals)
{
    return totals.reserved > totals.live ? totals.reserved - totals.live : 0;
}

/* A row that there is no room for is left out. */
static inline void snapshot_add(struct snapshot *snapshot, enum event_role role,
                                struct holder_row row)
{
    static const size_t most[ROLES] = {
        [ROLE_LINE] = SNAPSHOT_LINES,        [ROLE_INNER_LINE] = SNAPSHOT_INNER_LINES,
        [ROLE_LIBRARY] = SNAPSHOT_LIBRARIES, [ROLE_ASKING_LINE] = 1,
        [ROLE_ASKING_LIBRARY] = 1,           [ROLE_PROCESS] = SNAPSHOT_PROCESSES};
    struct holder_rows *rows = &snapshot->rows[role];
    if (rows->count < most[role])
        rows->of[rows->count++] = row;
}

/* The first in that role, or NULL. */
static inline const char *snapshot_name(const struct snapshot *snapshot, enum event_role role)
{
    return snapshot->rows[role].count > 0 ? snapshot->rows[role].of[0].name : NULL;
}

static inline uint64_t snapshot_growth(const struct snapshot *snapshot)
{
    uint64_t growth = 0;
    for (size_t i = 0; i < snapshot->rows[ROLE_LINE].count; i++)
        growth += snapshot->rows[ROLE_LINE].of[i].growth;
    return growth;
}

/* The line that grew most, or NULL where none did. */
static inline const struct holder_row *snapshot_growing_line(const struct snapshot *snapshot)
{
    const struct holder_rows *lines = &snapshot->rows[ROLE_LINE];
    const struct holder_row *most = NULL;
    for (const struct holder_row *row = lines->of; row < lines->of + lines->count; row++)
        if (row->growth > (most ? most->growth : 0))
            most = row;
    return most;
}
