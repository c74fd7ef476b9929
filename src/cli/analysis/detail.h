/* What the page needs of an account, beyond the report's figures. */
#pragma once

#include "cli/analysis/holders.h"
#include "cli/input/reader.h"
#include "cli/plots/bands.h"
#include "cli/plots/layout.h"
#include "cli/plots/series.h"

/*
 * Starts as all zero. A range joins a moment's layout as it ends, if it began before that moment.
 * So a new peak costs nothing, and one pass is enough.
 */
struct detail {
    struct series levels;
    struct series copies;
    struct series spilled; /* as levels */
    struct bands bands;
    uint64_t ranges_begun;
    uint64_t begun_before[AT_EXIT];
    struct layout layouts[MOMENT_KINDS]; /* of the failures, the last */
};

/* For the events that have a pairing, whose note it uses. */
void detail_add(struct detail *detail, const struct event *event, struct pairing *pairing);
void detail_add_left_live(struct detail *detail, const struct event *allocation,
                          const struct pairing *pairing);

/* The peak, or the last failure, is now. */
void detail_mark(struct detail *detail, enum moment_kind kind);

/* By how much the page divides what it shows of each of so many accounts. */
size_t detail_thinning(size_t accounts);

/* After the last event. */
void detail_thin(struct detail *detail, size_t thinning);

void detail_finish(struct detail *detail, uint64_t end_t, bool has_tensors);
void detail_free(struct detail *detail);
