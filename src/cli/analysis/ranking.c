#include "cli/analysis/ranking.h"

#include "base/size.h"
#include "cli/common/host.h"

/* Two files may share a name, and a framework may have several. */
static const char *path_of(const struct holder *holder)
{
    const struct module_file *module = holder->place ? holder->place->module : holder->module;
    if (holder->place && holder->place->symbol.file)
        return holder->place->symbol.file;
    bool is_framework = !holder->place && module && module->framework;
    return module && !is_framework ? module->binary.path : "";
}

static int by_identity(const void *first, const void *second)
{
    const struct holder *a = first;
    const struct holder *b = second;
    int order = strcmp(a->name, b->name);
    return order ? order : strcmp(path_of(a), path_of(b));
}

static int most_bytes_first(const void *first, const void *second)
{
    const struct holder *a = first;
    const struct holder *b = second;
    int order = size_compare(b->blocks.bytes, a->blocks.bytes);
    return order ? order : by_identity(a, b);
}

static int most_blocks_first(const void *first, const void *second)
{
    const struct holder *a = first;
    const struct holder *b = second;
    int order = size_compare(b->blocks.count, a->blocks.count);
    return order ? order : most_bytes_first(a, b);
}

static struct holder holder_of(struct stack stack, struct tally blocks, enum ranking_order order)
{
    if (order == SCOPES_BY_BYTES)
        return (struct holder){stack.scope ? stack.scope : "(no scope)", .blocks = blocks};
    if ((order == LINES_BY_BYTES || order == LINES_BY_COUNT) && stack.blamed)
        return (struct holder){stack_line(stack), .place = stack.blamed, .blocks = blocks,
                               stack.is_reserved};
    return (struct holder){stack_library(stack), .module = stack.caller, .blocks = blocks,
                           stack.is_reserved};
}

static bool any_has_scope(const struct holdings *holdings, struct stacks *stacks)
{
    for (size_t i = 0; i < holdings->count; i++)
        if (stacks_find(stacks, holdings->of[i].stack).scope)
            return true;
    return false;
}

static void join(struct holder *holder, const struct holder *same)
{
    tally_add(&holder->blocks, same->blocks);
    holder->is_reserved |= same->is_reserved;
}

struct ranking ranking_of(const struct holdings *holdings, struct stacks *stacks,
                          enum ranking_order order)
{
    if (holdings->count == 0 || (order == SCOPES_BY_BYTES && !any_has_scope(holdings, stacks)))
        return (struct ranking){0};
    struct holder *rows = host_must(calloc(holdings->count, sizeof *rows));
    size_t found = 0;
    for (size_t i = 0; i < holdings->count; i++) {
        struct holder row =
            holder_of(stacks_find(stacks, holdings->of[i].stack), holdings->of[i].blocks, order);
        /* Many stacks share a line or a library, and then need no sorting. */
        if (found > 0 && by_identity(&rows[found - 1], &row) == 0)
            join(&rows[found - 1], &row);
        else
            rows[found++] = row;
    }
    qsort(rows, found, sizeof *rows, by_identity);

    size_t count = 1;
    for (size_t i = 1; i < found; i++) {
        if (by_identity(&rows[count - 1], &rows[i]) == 0)
            join(&rows[count - 1], &rows[i]);
        else
            rows[count++] = rows[i];
    }
    bool by_count = order == LINES_BY_COUNT || order == LIBRARIES_BY_COUNT;
    qsort(rows, count, sizeof *rows, by_count ? most_blocks_first : most_bytes_first);
    return (struct ranking){rows, count, by_count};
}
