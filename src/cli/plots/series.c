#include "cli/plots/series.h"

#include "base/clock.h"
#include "base/size.h"
#include "cli/common/host.h"

enum {
    STRETCH_SLOTS = 128, /* of the run; a stretch is a whole number of them */
    RISES_OF_A_LEAK = 4
};

static void merge(struct point *point, const struct point *later)
{
    *point = (struct point){size_min(point->from, later->from),
                            size_max(point->until, later->until),
                            size_min(point->least_live, later->least_live),
                            size_max(point->most_live, later->most_live),
                            size_max(point->most_held, later->most_held),
                            later->live,
                            later->held,
                            point->failures + later->failures,
                            point->to_device + later->to_device,
                            point->to_host + later->to_host,
                            point->elsewhere + later->elsewhere};
}

static bool share_a_slot(const struct series *series, const struct point *a, const struct point *b)
{
    return a->from >> series->slot_log2 == b->from >> series->slot_log2;
}

static int by_time(const void *first, const void *second)
{
    return size_compare(((const struct point *)first)->from, ((const struct point *)second)->from);
}

void series_shrink(struct series *series, size_t most)
{
    struct point *points = series->points;
    if (series->is_unsorted)
        qsort(points, series->count, sizeof *points, by_time);
    series->is_unsorted = false;
    while (series->count > most) {
        struct point *last = points;
        series->slot_log2++;
        for (size_t i = 1; i < series->count; i++) {
            if (share_a_slot(series, last, &points[i]))
                merge(last, &points[i]);
            else
                *++last = points[i];
        }
        series->count = (size_t)(last - points) + 1;
    }
}

static void add(struct series *series, struct point point)
{
    size_t most = series->is_coarse ? 2 * STRETCH_SLOTS : SERIES_MOST_POINTS;
    if (series->count == most)
        series_shrink(series, most * 3 / 4);
    struct point *last = series->points ? &series->points[series->count - 1] : NULL;
    if (last && share_a_slot(series, last, &point)) {
        merge(last, &point);
        return;
    }
    series->is_unsorted |= last && point.from < last->from;
    *HOST_APPEND(series->points, series->count) = point;
}

void series_note_levels(struct series *series, uint64_t t, uint64_t live, uint64_t held,
                        bool failed)
{
    if (series->points)
        t = size_max(t, series->points[series->count - 1].until);
    add(series, (struct point){t, t, live, live, held, live, held, .failures = failed});
}

void series_note_copy(struct series *series, const struct event *copy)
{
    struct point point = {.from = copy->t, .until = copy->t};
    if (copy->direction == DIRECTION_TO_DEVICE)
        point.to_device = copy->size;
    else if (copy->direction == DIRECTION_TO_HOST)
        point.to_host = copy->size;
    else
        point.elsewhere = copy->size;
    add(series, point);
}

struct point series_stretch(const struct series *series, size_t which)
{
    const struct point *points = series->points;
    size_t count = series->count;
    uint64_t end = size_max(series->end, count > 0 ? points[count - 1].until : 0);
    unsigned log2 = 0;
    while (end >> log2 >= STRETCH_SLOTS)
        log2++;
    uint64_t slots = (end >> log2) + 1;
    uint64_t first = which * slots / SERIES_STRETCHES;
    uint64_t next = (which + 1) * slots / SERIES_STRETCHES;
    struct point stretch = {.from = first << log2};
    for (size_t i = 0; i < count && points[i].from >> log2 < size_max(next, first + 1); i++) {
        if (points[i].from >= stretch.from) {
            merge(&stretch, &points[i]);
        } else {
            stretch.least_live = stretch.most_live = points[i].live;
            stretch.most_held = points[i].held;
        }
    }
    stretch.until = next == slots ? end : next << log2;
    return stretch;
}

/* The first rise may be the program's start, so it is left out of the rate. */
static double growth_until(const struct series *series, size_t end)
{
    for (size_t which = end - RISES_OF_A_LEAK; which < end; which++)
        if (series_stretch(series, which + 1).least_live <=
            series_stretch(series, which).least_live)
            return 0;
    struct point first = series_stretch(series, end - RISES_OF_A_LEAK + 1);
    struct point last = series_stretch(series, end);
    uint64_t rise = last.least_live - first.least_live;
    bool matters = rise >= size_max(last.most_live / 20, MIB) && last.from - first.from >= SECOND;
    return matters ? (double)rise * SECOND / (double)(last.from - first.from) : 0;
}

/* In the last stretch, a program may have cleared everything away. */
double series_steady_growth(const struct series *series)
{
    double rate = growth_until(series, SERIES_STRETCHES - 1);
    return rate > 0 ? rate : growth_until(series, SERIES_STRETCHES - 2);
}
