#include "cli/analysis/holders.h"

#include "base/size.h"
#include "cli/common/host.h"

const char *const holders_moment_words[] = {"peak", "failure", "exit"};

enum {
    MOST_VERSIONS = 2 * HOLDERS_MOST_FAILURES
};

/* Like a peak, a failure touches no site. Each keeps what it had then when it next changes. */
struct site {
    struct holder holder;
    uint32_t stack;
    struct holder_amount allocated;
    struct version {
        uint64_t since;
        struct holder_amount live;
    } *versions; /* those that a failure saw, oldest first */
    size_t version_count;
};

#define FOR_EACH_SITE(site, holders)                                               \
    for (struct site * (site) = (struct site *)(holders)->by_stack.by_key; (site); \
         (site) = (site)->holder.hh.next)

/* With no moment, all that it ever allocated. */
static struct holder_amount amount_at(const struct holders *holders, const struct site *site,
                                      const struct moment *moment)
{
    if (!moment)
        return site->allocated;
    if (moment->kind == AT_PEAK)
        return holder_at_peak(&holders->by_stack, &site->holder);
    if (site->holder.last_change <= moment->changes)
        return site->holder.now;
    for (size_t i = site->version_count; i-- > 0;)
        if (site->versions[i].since <= moment->changes)
            return site->versions[i].live;
    return (struct holder_amount){0};
}

static struct site *site_for(struct holders *holders, uint64_t stack)
{
    struct site *site = holder_table_find(&holders->by_stack, &stack, sizeof stack);
    if (!site)
        site = host_must(holder_table_add(&holders->by_stack, &stack, sizeof stack, sizeof *site));
    site->stack = (uint32_t)stack;
    return site;
}

/* Leaves those that a kept failure saw, which are half of MOST_VERSIONS at most. */
static void drop_unseen_versions(const struct holders *holders, struct site *site)
{
    size_t kept = 0;
    size_t moment = 0;
    for (size_t i = 0; i < site->version_count; i++) {
        uint64_t until =
            i + 1 < site->version_count ? site->versions[i + 1].since : site->holder.last_change;
        while (moment < holders->moment_count &&
               holders->moments[moment].changes < site->versions[i].since)
            moment++;
        if (moment < holders->moment_count && holders->moments[moment].changes < until)
            site->versions[kept++] = site->versions[i];
    }
    site->version_count = kept;
}

static void keep_version_if_seen(const struct holders *holders, struct site *site)
{
    if (site->holder.last_change == 0 || holders->moment_count == 0 ||
        holders->moments[holders->moment_count - 1].changes < site->holder.last_change)
        return;
    if (site->version_count == MOST_VERSIONS)
        drop_unseen_versions(holders, site);
    *HOST_APPEND(site->versions, site->version_count) =
        (struct version){site->holder.last_change, site->holder.now};
}

static struct site *site_to_change(struct holders *holders, uint64_t stack)
{
    struct site *site = site_for(holders, stack);
    keep_version_if_seen(holders, site);
    holder_table_change(&holders->by_stack, &site->holder);
    return site;
}

void holders_mark_peak(struct holders *holders, uint64_t t)
{
    holders->peak_t = t;
    holder_table_mark_peak(&holders->by_stack);
}

void holders_replace(struct holders *holders, const struct holdings *before,
                     const struct holdings *now)
{
    for (size_t i = 0; i < before->count; i++)
        site_to_change(holders, before->of[i].stack)->holder.now = (struct holder_amount){0};
    for (size_t i = 0; i < now->count; i++) {
        const struct holding *holding = &now->of[i];
        struct site *site = site_to_change(holders, holding->stack);
        holder_amount_add(
            &site->holder.now,
            (struct holder_amount){holding->blocks.count, .bytes = holding->blocks.bytes});
        if (site->holder.now.bytes > site->allocated.bytes)
            site->allocated = site->holder.now;
    }
}

bool holders_add(struct holders *holders, const struct event *event)
{
    struct site *site = site_to_change(holders, event->stack);
    struct holder_amount block = {1, .bytes = event->size};
    if (!event_is_allocation(event)) {
        holder_amount_remove(&site->holder.now, block);
        holders->bytes -= event->size;
        return false;
    }
    holder_amount_add(&site->holder.now, block);
    holder_amount_add(&site->allocated, block);
    if ((holders->bytes += event->size) <= holders->peak_bytes)
        return false;
    holders->peak_bytes = holders->bytes;
    holders_mark_peak(holders, event->t);
    return true;
}

void holders_forget_tensor_cache(struct holders *holders, const struct stacks *stacks)
{
    FOR_EACH_SITE (site, holders) {
        const struct module_file *caller = stacks_caller(stacks, site->stack);
        if (!caller || !caller->is_tensor_allocator)
            continue;
        holders->bytes -= site->holder.now.bytes;
        site->holder.now = site->holder.at_peak = site->allocated = (struct holder_amount){0};
    }
    holders->peak_bytes = 0;
}

static int most_bytes_first(const void *first, const void *second)
{
    const struct holding *a = first;
    const struct holding *b = second;
    int order = size_compare(b->blocks.bytes, a->blocks.bytes);
    return order ? order : size_compare(a->stack, b->stack);
}

struct holdings holders_at(const struct holders *holders, const struct moment *moment)
{
    struct holdings holdings = {0};
    FOR_EACH_SITE (site, holders) {
        struct holder_amount amount = amount_at(holders, site, moment);
        struct tally blocks = {amount.blocks, amount.bytes};
        if (blocks.count > 0)
            *HOST_APPEND(holdings.of, holdings.count) = (struct holding){site->stack, blocks};
        tally_add(&holdings.all, blocks);
    }
    if (holdings.of)
        qsort(holdings.of, holdings.count, sizeof *holdings.of, most_bytes_first);
    return holdings;
}

static void leave_out_oldest(struct holders *holders, const struct failures *failures)
{
    size_t oldest = 0;
    while (oldest + 1 < holders->moment_count &&
           failures_is_open(failures, &holders->moments[oldest].oom))
        oldest++;
    struct moment *moment = &holders->moments[oldest];
    holders->failures_left_out += moment->tries;
    memmove(moment, moment + 1, (--holders->moment_count - oldest) * sizeof *moment);
}

void holders_note_failure(struct holders *holders, const struct event *oom,
                          const struct failures *failures, bool is_new)
{
    struct moment *last = holders->moments ? &holders->moments[holders->moment_count - 1] : NULL;
    if (!last || last->changes != holders->by_stack.changes ||
        (is_new && last->oom.size != oom->size)) {
        if (last && holders->moment_count == HOLDERS_MOST_FAILURES)
            leave_out_oldest(holders, failures);
        last = HOST_APPEND(holders->moments, holders->moment_count);
        *last = (struct moment){AT_FAILURE, .changes = holders->by_stack.changes};
    }
    last->t = oom->t;
    last->oom = *oom;
    last->oom.api = NULL;
    last->tries += is_new || last->tries == 0;
}

void holders_finish(struct holders *holders, uint64_t end_t)
{
    struct moment *last = HOST_APPEND(holders->moments, holders->moment_count);
    memmove(holders->moments + 1, holders->moments,
            (size_t)(last - holders->moments) * sizeof *last);
    holders->moments[0] =
        (struct moment){AT_PEAK, holders->peak_t, .changes = holders->by_stack.changes_at_peak};
    *HOST_APPEND(holders->moments, holders->moment_count) =
        (struct moment){AT_EXIT, end_t, .changes = holders->by_stack.changes};
    holders->allocated = holders_at(holders, NULL);
}

void holders_clear(struct holders *holders)
{
    FOR_EACH_SITE (site, holders)
        free(site->versions);
    holder_table_clear(&holders->by_stack);
    free(holders->moments);
    free(holders->allocated.of);
}

const struct moment *holders_at_last_open(const struct holders *holders,
                                          const struct failures *failures)
{
    for (size_t i = holders->moment_count; i-- > 0;)
        if (holders->moments[i].kind == AT_FAILURE &&
            failures_is_open(failures, &holders->moments[i].oom))
            return &holders->moments[i];
    return NULL;
}

/* Ranking. */

/* Two files may share a name, and a framework may have several. */
static const char *path_of(const struct place *place, const struct module_file *caller)
{
    const struct module_file *module = place ? place->module : caller;
    if (place && place->symbol.file)
        return place->symbol.file;
    return module && (place || !module->framework) ? module->binary.path : NULL;
}

static struct rank rank_of(struct holding holding, struct stack stack, enum grouping grouping)
{
    struct rank row = {
        .holder = {stack.scope ? stack.scope : "(no scope)", .bytes = holding.blocks.bytes},
        .blocks = holding.blocks.count,
        .stack = holding.stack};
    if (grouping == SCOPES_BY_BYTES)
        return row;
    const struct place *place = grouping <= LINES_BY_COUNT ? stack.blamed : NULL;
    row.holder.name = place ? stack_line(stack) : stack_library(stack);
    row.holder.basis = stack.is_reserved ? BASIS_RESERVED : BASIS_NONE;
    row.qualifier = path_of(place, stack.caller);
    return row;
}

static bool any_has_scope(const struct holdings *holdings, struct stacks *stacks)
{
    for (size_t i = 0; i < holdings->count; i++)
        if (stacks_find(stacks, holdings->of[i].stack).scope)
            return true;
    return false;
}

struct ranking holdings_rank(const struct holdings *holdings, struct stacks *stacks,
                             enum grouping grouping)
{
    if (holdings->count == 0 || (grouping == SCOPES_BY_BYTES && !any_has_scope(holdings, stacks)))
        return (struct ranking){0};
    struct ranking ranking = {.rows = host_must(calloc(holdings->count, sizeof(struct rank)))};
    for (size_t i = 0; i < holdings->count; i++)
        ranking_add(&ranking,
                    rank_of(holdings->of[i], stacks_find(stacks, holdings->of[i].stack), grouping));
    ranking_sum(&ranking);
    ranking_sort(&ranking, grouping_is_by_count(grouping) ? RANKING_BY_BLOCKS : RANKING_BY_BYTES);
    return ranking;
}
