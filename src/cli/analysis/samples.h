/* The events that stand in for single calls, in a summary log or a process's status. */
#pragma once

#include "cli/analysis/holders.h"

struct account;

/* Starts as all zero. */
struct samples {
    uint64_t used;           /* of the card, at the last; or 0 */
    uint64_t retained;       /* by the driver's own pools, and not in use */
    struct holdings next;    /* the `site` rows for the next failure, peak or levels */
    struct holdings present; /* those that were last applied */
    struct holder_row next_growing;
    struct holder_row growing; /* the line that grows most, at the last levels; or no name */
    uint64_t rate;             /* at which all the lines grow, in bytes a second */
    uint64_t next_rate;
};

/* For a `site`, `levels` or `counts`. */
void samples_add(struct account *account, const struct event *event);

/* Before a failure or a `peak` is counted: the rows so far become the account's holders. */
void samples_apply_sites(struct account *account, uint64_t t);

void samples_clear(struct samples *samples);
