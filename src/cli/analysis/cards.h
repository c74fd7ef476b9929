/* The GPUs of a run, which its processes may know by different ordinals. */
#pragma once

#include "cli/analysis/account.h"

struct card {
    const struct account *first;
    const struct account **accounts; /* one for each process */
    size_t processes;
    size_t most_at_once;
    uint64_t allocations;
    /* The most, over the processes that were running at any one time. */
    uint64_t sum_of_peaks_live;
    uint64_t sum_of_peaks_held;
};

/* To its card in the list, which grows where that is a new one. */
void cards_add(struct card **cards, size_t *count, const struct account *account);

/* After the last account. */
void cards_finish(struct card *cards, size_t count);
void cards_free(struct card *cards, size_t count);
