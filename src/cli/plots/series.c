#include "cli/plots/series.h"

#include "base/size.h"
#include "cli/common/host.h"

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
    if (series->count == SERIES_MOST_POINTS)
        series_shrink(series, SERIES_MOST_POINTS * 3 / 4);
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
