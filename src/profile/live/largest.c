#include "profile/live/largest.h"

#include <stdlib.h>

struct name_sums {
    struct name_sum {
        uint64_t key; /* the numbers of its names, which also settle ties */
        struct site_row row;
    } *of;
    size_t count;
};

static struct name_sums new_sums(const struct site_shares *shares)
{
    return (struct name_sums){.of = shares->count ? malloc(shares->count * sizeof(struct name_sum))
                                                  : NULL};
}

/* Under one name, and a library's too if that is given. */
static void add_share(struct name_sums *sums, const struct site_shares *shares,
                      const struct site_share *share, const struct site_name *name,
                      const struct site_name *library)
{
    struct site_amount amount = share->amount;
    const struct site_name *of_basis = library ? library : name;
    struct holder_row holder = {name ? name->text : NULL, amount.bytes,
                                .steps = share->growth.steps,
                                .basis = of_basis ? of_basis->basis : BASIS_NONE};
    if (amount.samples > 0) {
        holder.bytes += shares->small_bytes * amount.samples / shares->samples;
        holder.basis = BASIS_SAMPLED;
    }
    holder.growth = size_min(share->growth.bytes, holder.bytes);
    sums->of[sums->count++] = (struct name_sum){
        (uint64_t)(name ? name->number : 0) << 32 | (library ? library->number : 0),
        {holder, library ? library->text : NULL, amount.blocks + amount.samples}};
}

static int by_key(const void *first, const void *second)
{
    return size_compare(((const struct name_sum *)first)->key,
                        ((const struct name_sum *)second)->key);
}

static void add_to_row(struct site_row *sum, const struct site_row *part)
{
    sum->holder.bytes += part->holder.bytes;
    sum->holder.growth += part->holder.growth;
    sum->holder.steps = (uint32_t)size_max(sum->holder.steps, part->holder.steps);
    sum->holder.basis = part->holder.basis == BASIS_SAMPLED ? BASIS_SAMPLED : sum->holder.basis;
    sum->blocks += part->blocks;
}

/* Growth is kept only for lines, and only where it is enough to matter. */
static void merge(struct name_sums *sums, bool are_lines)
{
    size_t count = 0;
    qsort(sums->of, sums->count, sizeof *sums->of, by_key);
    for (const struct name_sum *sum = sums->of; sum < sums->of + sums->count; sum++) {
        if (count > 0 && sums->of[count - 1].key == sum->key)
            add_to_row(&sums->of[count - 1].row, &sum->row);
        else
            sums->of[count++] = *sum;
    }
    sums->count = count;
    for (size_t i = 0; i < count; i++) {
        struct holder_row *row = &sums->of[i].row.holder;
        if (!are_lines || !row->name ||
            row->growth < size_max(row->bytes / 10, 4 * SITES_BYTES_A_SAMPLE))
            row->growth = row->steps = 0;
    }
}

/* For a snapshot. */

/* By the names of one role, from the sites of one line or else of all. Gives their total. */
static uint64_t sum_up(struct name_sums *sums, const struct site_shares *shares,
                       enum event_role role, const char *line)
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
        all += sums->of[i].row.holder.bytes;
    return all;
}

/* Removes it from the sums. Its name is NULL where none is left. */
static struct holder_row take_largest(struct name_sums *sums, bool by_growth)
{
    struct holder_row none = {0};
    struct holder_row *best = &none;
    for (size_t i = 0; i < sums->count; i++) {
        struct holder_row *row = &sums->of[i].row.holder;
        if (by_growth ? row->growth > best->growth : row->bytes > best->bytes)
            best = row;
    }
    struct holder_row row = *best;
    *best = (struct holder_row){0};
    return row;
}

/* The last place among the lines is for one that grows, if none of those before it does. */
static void rank(struct name_sums *sums, enum event_role role, struct snapshot *snapshot)
{
    for (size_t i = 0; i < SNAPSHOT_LINES; i++) {
        bool wants_growth = i + 1 == SNAPSHOT_LINES && !snapshot_growing_line(snapshot);
        struct holder_row row = wants_growth ? take_largest(sums, true) : (struct holder_row){0};
        if (!row.name)
            row = take_largest(sums, false);
        if (row.name)
            snapshot_add(snapshot, role, row);
    }
}

void largest_rank(const struct site_shares *shares, struct snapshot *snapshot)
{
    const struct holder_rows *lines = &snapshot->rows[ROLE_LINE];
    struct name_sums sums = new_sums(shares);
    if (!sums.of)
        return;
    sum_up(&sums, shares, ROLE_LIBRARY, NULL);
    rank(&sums, ROLE_LIBRARY, snapshot);
    uint64_t all = sum_up(&sums, shares, ROLE_LINE, NULL);
    rank(&sums, ROLE_LINE, snapshot);
    if (lines->count > 0 && lines->of[0].bytes >= all / 5 * 2) {
        sum_up(&sums, shares, ROLE_INNER_LINE, lines->of[0].name);
        rank(&sums, ROLE_INNER_LINE, snapshot);
    }
    free(sums.of);
}

/* For a list. */

static int most_telling_first(const void *first, const void *second)
{
    const struct holder_row *a = &((const struct name_sum *)first)->row.holder;
    const struct holder_row *b = &((const struct name_sum *)second)->row.holder;
    int order = size_compare(b->growth > 0, a->growth > 0);
    order = order ? order : size_compare(b->bytes, a->bytes);
    return order ? order : by_key(first, second);
}

static int most_bytes_first(const void *first, const void *second)
{
    return size_compare(((const struct site_row *)second)->holder.bytes,
                        ((const struct site_row *)first)->holder.bytes);
}

/* Of rows from `first` on, the one for what is left of a library. The very last is for any. */
static struct site_row *rest_of(const struct site_row *row, struct site_row *rows, size_t first,
                                size_t *count, size_t most)
{
    for (size_t i = first; i < *count; i++)
        if (rows[i].library == row->library || i + 1 == most)
            return &rows[i];
    bool is_last = *count + 1 == most;
    rows[*count] = (struct site_row){.holder.basis = is_last ? BASIS_NONE : row->holder.basis,
                                     .library = is_last ? NULL : row->library};
    return &rows[(*count)++];
}

size_t largest_list(const struct site_shares *shares, struct site_row *rows, size_t most)
{
    size_t most_named = most - size_min(most, 1 + most / 6);
    size_t count = 0;
    struct name_sums sums = most > 0 ? new_sums(shares) : (struct name_sums){0};
    if (!sums.of)
        return 0;
    for (const struct site_share *share = shares->of; share < shares->of + shares->count; share++)
        add_share(&sums, shares, share, share->names[ROLE_LINE], share->names[ROLE_LIBRARY]);
    merge(&sums, true);
    qsort(sums.of, sums.count, sizeof *sums.of, most_telling_first);
    for (size_t i = 0; i < sums.count && sums.of[i].row.holder.bytes > 0; i++) {
        const struct site_row *row = &sums.of[i].row;
        if (count < most_named) {
            rows[count++] = *row;
            continue;
        }
        struct site_row *rest = rest_of(row, rows, most_named, &count, most);
        rest->holder.bytes += row->holder.bytes;
        rest->blocks += row->blocks;
    }
    free(sums.of);
    qsort(rows, count, sizeof *rows, most_bytes_first);
    return count;
}
