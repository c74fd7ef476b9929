/* The largest holders among a copy of the sites. Where the host has no memory there are none. */
#pragma once

#include "profile/live/sites.h"

/* Adds the largest lines and libraries. */
void largest_rank(const struct site_shares *shares, struct snapshot *snapshot);

/* What one line has through one library. Either name may be NULL. */
struct site_row {
    struct holder_row holder;
    const char *library;
    uint64_t blocks; /* a sampled tensor counts as one */
};

/*
 * The largest, and any that grow, with most bytes first. What does not fit is summed by library, in
 * rows without a line. Gives their count.
 */
size_t largest_list(const struct site_shares *shares, struct site_row *rows, size_t most);
