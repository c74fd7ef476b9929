#include "profile/live/trend.h"

#include <stdbool.h>

#include "base/clock.h"

/* Bytes alone can rise a few times by chance, where the last batch's result is kept. */
enum {
    HIGHS_IN_BLOCKS = 3,
    HIGHS_IN_BYTES = 8,
    MOST_PAUSES = 3 /* of the usual length, since the last high */
};

static struct climb climb_from(uint64_t step, uint64_t level, uint64_t undone)
{
    return (struct climb){level, level, step, step, .undone = undone};
}

static void climb_note(struct climb *climb, uint64_t step, uint64_t level)
{
    if (level > climb->high) {
        climb->high = level;
        climb->last_step = step;
        if (climb->highs++ == 0) {
            climb->first_high = level;
            climb->first_time = clock_now();
        }
    } else if (climb->highs == 0 || climb->high - level > (climb->high - climb->base) / 4) {
        bool was_long = climb->highs >= HIGHS_IN_BLOCKS && climb->high > climb->undone;
        *climb = climb_from(step, level, was_long ? climb->high : climb->undone);
    }
}

void trend_note(struct trend *trend, uint64_t step, uint64_t blocks, uint64_t bytes)
{
    /* The first step makes what lasts: weights, gradients, the optimizer's state. */
    if (++trend->steps_seen <= 2) {
        trend->blocks = climb_from(step, blocks, 0);
        trend->bytes = climb_from(step, bytes, 0);
    }
    climb_note(&trend->blocks, step, blocks);
    climb_note(&trend->bytes, step, bytes);
}

/* What has been as large before, and was then let go, is a buffer that fills and empties. */
static bool goes_on(const struct climb *climb, uint32_t least_highs, uint64_t step)
{
    return climb->highs >= least_highs && climb->high / 2 > climb->undone &&
           step <= climb->last_step +
                       MOST_PAUSES * (1 + (climb->last_step - climb->first_step) / climb->highs);
}

struct trend_growth trend_growth_at(const struct trend *trend, uint64_t step)
{
    if (!goes_on(&trend->blocks, HIGHS_IN_BLOCKS, step) &&
        !goes_on(&trend->bytes, HIGHS_IN_BYTES, step))
        return (struct trend_growth){0};
    const struct climb *bytes = &trend->bytes;
    /* Until now, so that the rate falls while a job stands still. */
    double seconds = (double)(clock_now() - bytes->first_time + 1) / SECOND;
    return (struct trend_growth){bytes->high - bytes->base, bytes->highs,
                                 (uint64_t)((double)(bytes->high - bytes->first_high) / seconds)};
}

void swings_note(struct swings *swings, uint64_t level)
{
    uint64_t turn = swings->turn;
    bool goes_on = swings->is_falling ? level < turn : level > turn;
    bool turns = swings->is_falling ? level > turn + turn / 8 : level < turn - turn / 8;
    if (goes_on || turns)
        swings->turn = level;
    if (!turns || !(swings->is_falling = !swings->is_falling))
        return;
    if (turn > 2 * swings->top)
        swings->count = 0;
    if (swings->count == 0 || turn > swings->top)
        swings->top = turn;
    swings->count += turn >= swings->top / 2;
}
