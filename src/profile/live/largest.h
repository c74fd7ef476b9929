/* The largest holders among a copy of the sites. Where the host has no memory there are none. */
#pragma once

#include "profile/live/sites.h"

#include "profile/holders/ranking.h"

/* Adds the largest lines and libraries. */
void largest_rank(const struct site_shares *shares, struct snapshot *snapshot);

/*
 * The largest lines, and any that grow, with most bytes first and the library as their qualifier.
 * What does not fit is summed by library, in rows without a line. Gives their count.
 */
size_t largest_list(const struct site_shares *shares, struct rank *rows, size_t most);
