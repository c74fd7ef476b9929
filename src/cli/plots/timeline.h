/* Live and held bytes over a run of any length, in fixed memory. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    TIMELINE_SLOTS = 128,
    TIMELINE_STRETCHES = 8
};

struct stretch {
    uint64_t from;
    uint64_t to;
    uint64_t least_live;
    uint64_t most_live;
    uint64_t most_held;
};

/* Starts as all zero. Its slots double in length whenever the run outgrows them. */
struct timeline {
    unsigned length_log2;
    size_t newest;
    uint64_t t;
    uint64_t live;
    uint64_t held;
    struct stretch slots[TIMELINE_SLOTS];
};

/* The levels from `t` on. An earlier time than the last counts as the last. */
void timeline_note(struct timeline *timeline, uint64_t t, uint64_t live, uint64_t held);

/* One of TIMELINE_STRETCHES, which are of about equal length. */
struct stretch timeline_stretch(const struct timeline *timeline, size_t which);

/* Bytes a second by which the least that was live has kept rising; or 0. */
double timeline_steady_growth(const struct timeline *timeline);
