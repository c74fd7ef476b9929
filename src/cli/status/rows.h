/* One row for each process and device, as `gpupool top` shows them. */
#pragma once

#include <stdio.h>

#include "cli/status/statuses.h"

struct status_row {
    const struct account *account;
    const struct origin *origin;
    const char *id;  /* tells the process from any other, whatever its pid */
    uint64_t in_use; /* in tensors, and in other libraries' blocks */
    uint64_t framework_cached;
    uint64_t pool_cached;
    uint64_t peak;
    uint64_t limit;            /* or SIZE_UNLIMITED */
    struct holder_row largest; /* it has no name where lines are not known */
    uint64_t seconds_to_full;  /* at the rate at which its lines grow; 0 where none does */
};

struct status_card {
    const struct account *first;
    uint64_t used; /* 0 where that is not known */
    uint64_t held; /* by the rows */
    uint64_t sampled_at;
};

struct status_rows {
    struct status_row *of;
    size_t count;
    struct status_card *cards;
    size_t card_count;
    uint64_t file_system; /* the device number of /dev/shm, which a container has to itself */
};

/* They point into the statuses. */
struct status_rows rows_of(const struct statuses *statuses);
void rows_clear(struct status_rows *rows);

bool rows_is_on_card(const struct status_row *row, const struct status_card *card);

static inline uint64_t rows_others_on(const struct status_card *card)
{
    return size_left(card->used, card->held);
}

/* Within 80 columns, and so many lines. */
void rows_print_table(FILE *out, const struct status_rows *rows, size_t most_lines);
void rows_print_json(FILE *out, const struct status_rows *rows);
void rows_print_prometheus(FILE *out, const struct status_rows *rows);
