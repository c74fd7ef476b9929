/* A curve over a run of any length, in bounded memory. Close points are merged, and keep their
 * extremes. */
#pragma once

#include "profile/log/event.h"

enum {
    SERIES_MOST_POINTS = 16384,
    SERIES_STRETCHES = 8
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
    uint64_t end;       /* of the run, once it is known */
    unsigned slot_log2; /* a slot of time has one point at most */
    bool is_unsorted;
    bool is_coarse; /* it keeps only enough points for its stretches */
};

/* An earlier time than the last counts as the last. */
void series_note_levels(struct series *series, uint64_t t, uint64_t live, uint64_t held,
                        bool failed);

/* In any order. */
void series_note_copy(struct series *series, const struct event *copy);

/* Leaves the points in order. */
void series_shrink(struct series *series, size_t most);

/* The levels in one of SERIES_STRETCHES parts of the run, which are of about equal length. */
struct point series_stretch(const struct series *series, size_t which);

/* Bytes a second by which the least that was live has kept rising; or 0. */
double series_steady_growth(const struct series *series);
