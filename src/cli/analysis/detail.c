#include "cli/analysis/detail.h"

#include "base/size.h"
#include "cli/common/host.h"

enum {
    ACCOUNTS_IN_FULL = 4,
    MOST_THINNING = 16
};

static void end_range(struct detail *detail, const struct event *event,
                      const struct pairing *pairing)
{
    for (enum moment_kind kind = AT_PEAK; kind < AT_EXIT; kind++)
        if (pairing->note < detail->begun_before[kind])
            layout_add(&detail->layouts[kind], event, pairing);
}

void detail_add(struct detail *detail, const struct event *event, struct pairing *pairing)
{
    if (event_is_allocation(event))
        pairing->note = detail->ranges_begun++;
    else
        end_range(detail, event, pairing);
}

void detail_add_left_live(struct detail *detail, const struct event *allocation,
                          const struct pairing *pairing)
{
    end_range(detail, allocation, pairing);
    layout_add(&detail->layouts[AT_EXIT], allocation, pairing);
}

void detail_mark(struct detail *detail, enum moment_kind kind)
{
    detail->begun_before[kind] = detail->ranges_begun;
    detail->layouts[kind].range_count = 0;
}

size_t detail_thinning(size_t accounts)
{
    return size_min(1 + accounts / (ACCOUNTS_IN_FULL + 1), MOST_THINNING);
}

static void thin(struct series *series, size_t thinning)
{
    series_shrink(series, SERIES_MOST_POINTS / thinning);
    if (series->points)
        series->points =
            host_must(reallocarray(series->points, series->count, sizeof(struct point)));
}

void detail_thin(struct detail *detail, size_t thinning)
{
    thin(&detail->levels, thinning);
    thin(&detail->copies, thinning);
    thin(&detail->spilled, thinning);
    bands_thin(&detail->bands, thinning);
}

void detail_finish(struct detail *detail, uint64_t end_t, bool has_tensors)
{
    bands_finish(&detail->bands, end_t);
    for (enum moment_kind kind = AT_PEAK; kind < MOMENT_KINDS; kind++)
        layout_arrange(&detail->layouts[kind], has_tensors);
}

void detail_free(struct detail *detail)
{
    if (!detail)
        return;
    free(detail->levels.points);
    free(detail->copies.points);
    free(detail->spilled.points);
    bands_clear(&detail->bands);
    for (enum moment_kind kind = AT_PEAK; kind < MOMENT_KINDS; kind++)
        layout_clear(&detail->layouts[kind]);
    free(detail);
}
