/* Whether what one place in a program keeps is growing from step to step. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A run of new highs, which ends where the level falls back by a quarter of its climb. */
struct climb {
    uint64_t base;
    uint64_t high;
    uint64_t first_step;
    uint64_t last_step; /* of the last new high */
    uint32_t highs;
    uint64_t first_high;
    uint64_t first_time; /* of that */
    uint64_t undone;     /* the highest that a long one reached before it ended */
};

/* Starts as all zero. */
struct trend {
    uint64_t steps_seen;
    struct climb blocks;
    struct climb bytes;
};

/* What it still has as a step begins. Steps are numbered upwards, and may be skipped. */
void trend_note(struct trend *trend, uint64_t step, uint64_t blocks, uint64_t bytes);

struct trend_growth {
    uint64_t bytes; /* 0 where it is not growing, or has stopped */
    uint32_t steps;
    uint64_t rate; /* bytes a second */
};

struct trend_growth trend_growth_at(const struct trend *trend, uint64_t step);

/* How often a level has fallen from near its highest, as tensors do in each step. Starts as zero.
 */
struct swings {
    uint64_t turn; /* the furthest that it has gone in its present direction */
    uint64_t top;
    uint64_t count;
    bool is_falling;
};

void swings_note(struct swings *swings, uint64_t level);

/* 0 where they were all slight beside that level, as while a model is loaded. */
static inline uint64_t swings_count(const struct swings *swings, uint64_t level)
{
    return swings->top >= level / 4 ? swings->count : 0;
}
