#include "cli/plots/timeline.h"

#include "base/clock.h"
#include "base/size.h"

enum {
    RISES_OF_A_LEAK = 4
};

static struct stretch joined(struct stretch a, struct stretch b)
{
    return (struct stretch){.least_live = size_min(a.least_live, b.least_live),
                            .most_live = size_max(a.most_live, b.most_live),
                            .most_held = size_max(a.most_held, b.most_held)};
}

static struct stretch level(const struct timeline *timeline)
{
    return (struct stretch){
        .least_live = timeline->live, .most_live = timeline->live, .most_held = timeline->held};
}

static void double_slots(struct timeline *timeline)
{
    struct stretch *slots = timeline->slots;
    for (size_t i = 0; i <= timeline->newest; i += 2)
        slots[i / 2] = joined(slots[i], slots[size_min(i + 1, timeline->newest)]);
    timeline->newest /= 2;
    timeline->length_log2++;
}

void timeline_note(struct timeline *timeline, uint64_t t, uint64_t live, uint64_t held)
{
    timeline->t = size_max(timeline->t, t);
    while (timeline->t >> timeline->length_log2 >= TIMELINE_SLOTS)
        double_slots(timeline);
    while (timeline->newest < timeline->t >> timeline->length_log2)
        timeline->slots[++timeline->newest] = level(timeline);
    timeline->live = live;
    timeline->held = held;
    struct stretch *newest = &timeline->slots[timeline->newest];
    *newest = joined(*newest, level(timeline));
}

struct stretch timeline_stretch(const struct timeline *timeline, size_t which)
{
    size_t first = which * (timeline->newest + 1) / TIMELINE_STRETCHES;
    size_t end = (which + 1) * (timeline->newest + 1) / TIMELINE_STRETCHES;
    struct stretch stretch = timeline->slots[first];
    for (size_t i = first + 1; i < end; i++)
        stretch = joined(stretch, timeline->slots[i]);
    stretch.from = (uint64_t)first << timeline->length_log2;
    stretch.to = end > timeline->newest ? timeline->t : (uint64_t)end << timeline->length_log2;
    return stretch;
}

/* The first rise may be the program's start, so it is left out of the rate. */
static double growth_until(const struct timeline *timeline, size_t end)
{
    for (size_t which = end - RISES_OF_A_LEAK; which < end; which++)
        if (timeline_stretch(timeline, which + 1).least_live <=
            timeline_stretch(timeline, which).least_live)
            return 0;
    struct stretch first = timeline_stretch(timeline, end - RISES_OF_A_LEAK + 1);
    struct stretch last = timeline_stretch(timeline, end);
    uint64_t rise = last.least_live - first.least_live;
    bool matters = rise >= size_max(last.most_live / 20, MIB) && last.from - first.from >= SECOND;
    return matters ? (double)rise * SECOND / (double)(last.from - first.from) : 0;
}

/* In the last stretch, a program may have cleared everything away. */
double timeline_steady_growth(const struct timeline *timeline)
{
    double rate = growth_until(timeline, TIMELINE_STRETCHES - 1);
    return rate > 0 ? rate : growth_until(timeline, TIMELINE_STRETCHES - 2);
}
