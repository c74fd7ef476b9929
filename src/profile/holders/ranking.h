/* Holders summed by name, and put in order. The library and the command both rank here. */
#pragma once

#include "profile/verdict/snapshot.h"

/* Rows are summed where the key, the name and the qualifier are all the same. */
struct rank {
    struct holder_row holder;
    const char *qualifier; /* a library or a path; or NULL */
    uint64_t blocks;       /* a sampled tensor counts as one */
    uint64_t key;          /* stands for the two texts, so that they need no comparing; or 0 */
    uint32_t stack;        /* one of those that were summed, in the command */
};

/* The caller makes the rows, and frees them. */
struct ranking {
    struct rank *rows;
    size_t count;
};

enum ranking_order {
    RANKING_BY_BYTES,
    RANKING_BY_BLOCKS,
    RANKING_GROWING_FIRST /* and then by bytes */
};

/* There must be room for it. */
void ranking_add(struct ranking *ranking, struct rank row);

/* Leaves one row for each name. */
void ranking_sum(struct ranking *ranking);
void ranking_sort(struct ranking *ranking, enum ranking_order order);
