#include "profile/holders/ranking.h"

#include <stdlib.h>
#include <string.h>

#include "base/size.h"

static int compare_texts(const char *a, const char *b)
{
    return a == b ? 0 : strcmp(a ? a : "", b ? b : "");
}

static int by_name(const void *first, const void *second)
{
    const struct rank *a = first;
    const struct rank *b = second;
    if (a->key || b->key)
        return size_compare(a->key, b->key);
    int order = compare_texts(a->holder.name, b->holder.name);
    return order ? order : compare_texts(a->qualifier, b->qualifier);
}

static int by_bytes(const void *first, const void *second)
{
    int order = size_compare(((const struct rank *)second)->holder.bytes,
                             ((const struct rank *)first)->holder.bytes);
    return order ? order : by_name(first, second);
}

static int by_blocks(const void *first, const void *second)
{
    int order =
        size_compare(((const struct rank *)second)->blocks, ((const struct rank *)first)->blocks);
    return order ? order : by_bytes(first, second);
}

static int growing_first(const void *first, const void *second)
{
    int order = size_compare(((const struct rank *)second)->holder.growth > 0,
                             ((const struct rank *)first)->holder.growth > 0);
    return order ? order : by_bytes(first, second);
}

static void join(struct rank *sum, const struct rank *part)
{
    sum->holder.bytes += part->holder.bytes;
    sum->holder.growth += part->holder.growth;
    sum->holder.rate += part->holder.rate;
    sum->holder.steps = (uint32_t)size_max(sum->holder.steps, part->holder.steps);
    if (sum->holder.basis == BASIS_NONE || part->holder.basis == BASIS_SAMPLED)
        sum->holder.basis = part->holder.basis;
    sum->blocks += part->blocks;
}

/* Many rows in a run share a name, and then need no sorting. */
void ranking_add(struct ranking *ranking, struct rank row)
{
    if (ranking->count > 0 && by_name(&ranking->rows[ranking->count - 1], &row) == 0)
        join(&ranking->rows[ranking->count - 1], &row);
    else
        ranking->rows[ranking->count++] = row;
}

void ranking_sum(struct ranking *ranking)
{
    size_t count = ranking->count;
    qsort(ranking->rows, count, sizeof *ranking->rows, by_name);
    ranking->count = 0;
    for (size_t i = 0; i < count; i++)
        ranking_add(ranking, ranking->rows[i]);
}

void ranking_sort(struct ranking *ranking, enum ranking_order order)
{
    static int (*const comparisons[])(const void *,
                                      const void *) = {[RANKING_BY_BYTES] = by_bytes,
                                                       [RANKING_BY_BLOCKS] = by_blocks,
                                                       [RANKING_GROWING_FIRST] = growing_first};
    qsort(ranking->rows, ranking->count, sizeof *ranking->rows, comparisons[order]);
}
