#include "profile/live/largest.h"

#include <stdlib.h>

static struct ranking new_ranking(const struct site_shares *shares)
{
    return (struct ranking){.rows =
                                shares->count ? malloc(shares->count * sizeof(struct rank)) : NULL};
}

/* Under one name, and a library's too if that is given. */
static void add_share(struct ranking *sums, const struct site_shares *shares,
                      const struct site_share *share, const struct site_name *name,
                      const struct site_name *library)
{
    struct holder_amount amount = share->amount;
    const struct site_name *of_basis = library ? library : name;
    struct holder_row holder = {name ? name->text : NULL, amount.bytes,
                                .steps = share->growth.steps, .rate = share->growth.rate,
                                .basis = of_basis ? of_basis->basis : BASIS_NONE};
    if (amount.samples > 0) {
        holder.bytes += shares->small_bytes * amount.samples / shares->samples;
        holder.basis = BASIS_SAMPLED;
    }
    holder.growth = size_min(share->growth.bytes, holder.bytes);
    uint64_t key = (uint64_t)(name ? name->number : 0) << 32 | (library ? library->number : 0);
    ranking_add(sums, (struct rank){holder, library ? library->text : NULL,
                                    amount.blocks + amount.samples, .key = key});
}

/* Growth is kept only for lines, and only where it is enough to matter. */
static void merge(struct ranking *sums, bool are_lines)
{
    ranking_sum(sums);
    for (size_t i = 0; i < sums->count; i++) {
        struct holder_row *row = &sums->rows[i].holder;
        if (!are_lines || !row->name ||
            row->growth < size_max(row->bytes / 10, 4 * SITES_BYTES_A_SAMPLE))
            row->rate = row->growth = row->steps = 0;
    }
}

/* For a snapshot. */

/* By the names of one role, from the sites of one line or else of all. Gives their total. */
static uint64_t sum_up(struct ranking *sums, const struct site_shares *shares, enum event_role role,
                       const char *line)
{
    uint64_t all = 0;
    sums->count = 0;
    for (const struct site_share *share = shares->of; share < shares->of + shares->count; share++) {
        const struct site_name *own_line = share->names[ROLE_LINE];
        if (share->names[role] && !(role == ROLE_LIBRARY && share->is_tensors) &&
            (!line || (own_line && own_line->text == line)))
            add_share(sums, shares, share, share->names[role], NULL);
    }
    merge(sums, role == ROLE_LINE);
    for (size_t i = 0; i < sums->count; i++)
        all += sums->rows[i].holder.bytes;
    return all;
}

/* The last place among the lines is for one that grows, if none of those before it does. */
static void rank(struct ranking *sums, enum event_role role, struct snapshot *snapshot)
{
    ranking_sort(sums, RANKING_BY_BYTES);
    for (size_t i = 0; i < size_min(sums->count, SNAPSHOT_LINES); i++) {
        const struct holder_row *row = &sums->rows[i].holder;
        bool wants_growth = i + 1 == SNAPSHOT_LINES && !snapshot_growing_line(snapshot);
        for (size_t j = i; wants_growth && j < sums->count; j++)
            row = sums->rows[j].holder.growth > row->growth ? &sums->rows[j].holder : row;
        if (row->bytes > 0)
            snapshot_add(snapshot, role, *row);
    }
}

void largest_rank(const struct site_shares *shares, struct snapshot *snapshot)
{
    const struct holder_rows *lines = &snapshot->rows[ROLE_LINE];
    struct ranking sums = new_ranking(shares);
    if (!sums.rows)
        return;
    sum_up(&sums, shares, ROLE_LIBRARY, NULL);
    rank(&sums, ROLE_LIBRARY, snapshot);
    uint64_t all = sum_up(&sums, shares, ROLE_LINE, NULL);
    rank(&sums, ROLE_LINE, snapshot);
    if (lines->count > 0 && lines->of[0].bytes >= all / 5 * 2) {
        sum_up(&sums, shares, ROLE_INNER_LINE, lines->of[0].name);
        rank(&sums, ROLE_INNER_LINE, snapshot);
    }
    free(sums.rows);
}

/* For a list. */

/* Of rows from `first` on, the one for what is left of a library. The very last is for any. */
static struct rank *rest_of(const struct rank *row, struct rank *rows, size_t first, size_t *count,
                            size_t most)
{
    for (size_t i = first; i < *count; i++)
        if (rows[i].qualifier == row->qualifier || i + 1 == most)
            return &rows[i];
    bool is_last = *count + 1 == most;
    rows[*count] = (struct rank){.holder.basis = is_last ? BASIS_NONE : row->holder.basis,
                                 .qualifier = is_last ? NULL : row->qualifier};
    return &rows[(*count)++];
}

size_t largest_list(const struct site_shares *shares, struct rank *rows, size_t most)
{
    size_t most_named = most - size_min(most, 1 + most / 6);
    size_t count = 0;
    struct ranking sums = most > 0 ? new_ranking(shares) : (struct ranking){0};
    if (!sums.rows)
        return 0;
    for (const struct site_share *share = shares->of; share < shares->of + shares->count; share++)
        add_share(&sums, shares, share, share->names[ROLE_LINE], share->names[ROLE_LIBRARY]);
    merge(&sums, true);
    ranking_sort(&sums, RANKING_GROWING_FIRST);
    for (size_t i = 0; i < sums.count && sums.rows[i].holder.bytes > 0; i++) {
        const struct rank *row = &sums.rows[i];
        if (count < most_named) {
            rows[count++] = *row;
            continue;
        }
        struct rank *rest = rest_of(row, rows, most_named, &count, most);
        rest->holder.bytes += row->holder.bytes;
        rest->blocks += row->blocks;
    }
    free(sums.rows);
    ranking_sort(&(struct ranking){rows, count}, RANKING_BY_BYTES);
    return count;
}
