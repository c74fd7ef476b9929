/* A curve for the page, in bounded memory. Close points are merged, and keep their extremes. */
#pragma once

#include "profile/log/event.h"

enum {
    SERIES_MOST_POINTS = 16384
};

/* A series has either levels and failures, or copies. */
struct point {
    uint64_t from;
    uint64_t until;
    uint64_t least_live;
    uint64_t most_live;
    uint64_t most_held;
    uint64_t live; /* these two from `until` on */
    uint64_t held;
    uint64_t failures;
    uint64_t to_device; /* bytes */
    uint64_t to_host;
    uint64_t elsewhere;
};

/* Starts as all zero. Its points are the caller's to free. */
struct series {
    struct point *points;
    size_t count;
    unsigned slot_log2; /* a slot of time has one point at most */
    bool is_unsorted;
};

/* An earlier time than the last counts as the last. */
void series_note_levels(struct series *series, uint64_t t, uint64_t live, uint64_t held,
                        bool failed);

/* In any order. */
void series_note_copy(struct series *series, const struct event *copy);

/* Leaves the points in order. */
void series_shrink(struct series *series, size_t most);
