#include "profile/verdict/verdict.h"

#include <stdio.h>

#include "pool/segment.h"
#include "profile/verdict/framework.h"

const char *const verdict_cause_words[] = {
    "unknown", "need",          "leak",      "fragmentation",   "other_cache", "other_processes",
    "limit",   "preallocation", "stranding", "memory_fraction", "host",        "page_cache"};

/* The most that the process's own context and kernels are taken to cost. The driver does not say.
 */
#define MOST_FOR_A_CONTEXT (3 * GIB / 2)

#define EXPANDABLE_SEGMENTS "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"

struct judging {
    const struct shortage *shortage;
    const struct event *oom;
    const struct snapshot *snapshot;
    uint64_t pages;     /* the request, as the driver rounds it */
    uint64_t card_free; /* 0 where that is not known */
    uint64_t shortfall; /* at least 1 */
    struct verdict *verdict;
};

/* Each gives the bytes that its cause accounts for, or 0; and then puts that cause into words. */
struct explanation {
    uint64_t (*weigh)(const struct judging *judging);
    void (*explain)(const struct judging *judging, uint64_t bytes);
};

#define SAY(part, ...) \
    (void)snprintf(judging->verdict->part, sizeof judging->verdict->part, __VA_ARGS__)
#define CONCLUDE(found, ...) (judging->verdict->cause = (found), SAY(why, __VA_ARGS__))

static bool is_asking(const struct judging *judging, enum framework framework)
{
    return framework_named(snapshot_name(judging->snapshot, ROLE_ASKING_LIBRARY)) == framework;
}

static const char *before_what(const struct judging *judging)
{
    const char *line = snapshot_name(judging->snapshot, ROLE_ASKING_LINE);
    return line ? line : "the call that failed";
}

static const char *warning_of_graphs(const struct judging *judging)
{
    return judging->oom->captured ? " First destroy any CUDA graph that uses that cache, or its "
                                    "replay will write to freed memory."
                                  : "";
}

/* Of the libraries whose caches we cannot see into, the largest or that one. May be NULL. */
static const struct holder_row *hidden_cache(const struct judging *judging,
                                             enum framework framework)
{
    const struct holder_rows *rows = &judging->snapshot->rows[ROLE_LIBRARY];
    for (const struct holder_row *row = rows->of; row < rows->of + rows->count; row++)
        if (row->basis >= BASIS_RESERVED && (!framework || framework_named(row->name) == framework))
            return row;
    return NULL;
}

/* Ignores a cause below this share: mending it would only put the failure off for a moment. */
static uint64_t if_at_least(const struct judging *judging, uint64_t bytes, unsigned percent)
{
    return bytes >= judging->oom->live / 100 * percent ? bytes : 0;
}

/* A leak ends in the same figures as either, and only the lines tell it from them. */
static bool may_be_a_leak(const struct judging *judging, const char *or_else)
{
    if (!judging->oom->no_lines)
        return false;
    CONCLUDE(
        VERDICT_UNKNOWN,
        "not known. gpupool cannot read this Python's lines, and so cannot tell a leak from %s.",
        or_else);
    SAY(remedy, "run it on CPython 3.10 to 3.15, or watch in gpupool top whether what is in use "
                "keeps growing.");
    return true;
}

/* Causes that win wherever they would have made up the shortfall. */

static uint64_t weigh_leak(const struct judging *judging)
{
    const struct holder_rows *lines = &judging->snapshot->rows[ROLE_LINE];
    uint64_t growth = 0;
    for (size_t i = 0; i < lines->count; i++)
        growth += lines->of[i].growth;
    return if_at_least(judging, growth, 5);
}

static void explain_leak(const struct judging *judging, uint64_t bytes)
{
    const struct holder_row *line = snapshot_growing_line(judging->snapshot);
    CONCLUDE(VERDICT_LEAK, "a leak. What %s allocates is kept from step to step.", line->name);
    SAY(remedy,
        "find what keeps it, such as a list of results or a sum of losses without .item(), "
        "and drop it%s.",
        judging->oom->integrated ? "" : " or move it to the CPU");
}

static uint64_t weigh_stranding(const struct judging *judging)
{
    return judging->oom->avoidable;
}

static const char *remedy_for_stranding(const struct judging *judging, uint64_t bytes)
{
    const struct policy *policy = &judging->shortage->policy;
    uint64_t in_initial = policy->initial > 0 ? judging->oom->in_initial : 0;
    bool splits = policy->max_stranded > 0;
    if (policy->largest_handle && in_initial < judging->shortfall)
        return "set GPUPOOL_SEGMENTS=ordinary";
    if (in_initial >= judging->shortfall && (!judging->shortage->stranding_is_estimated || !splits))
        return "set a smaller GPUPOOL_INITIAL";
    if (!splits)
        return "set GPUPOOL_MODE=observe";
    return size_left(bytes, in_initial) >= judging->shortfall
               ? "set GPUPOOL_MAX_STRANDED=0"
               : "set GPUPOOL_MAX_STRANDED=0, and no GPUPOOL_INITIAL";
}

static void explain_stranding(const struct judging *judging, uint64_t bytes)
{
    bool is_exact = !judging->shortage->stranding_is_estimated || bytes == judging->oom->stranded;
    CONCLUDE(VERDICT_STRANDING,
             "gpupool. %s%s was stranded by the pool, in segments that are in use.",
             is_exact ? "" : "At least ", SIZE_TEXT(bytes));
    SAY(remedy, "%s.", remedy_for_stranding(judging, bytes));
}

/* Causes of which the largest wins. */

static uint64_t weigh_preallocation(const struct judging *judging)
{
    const struct holder_row *jax = hidden_cache(judging, FRAMEWORK_JAX);
    return jax && jax->basis == BASIS_PREALLOCATED && !is_asking(judging, FRAMEWORK_JAX)
               ? if_at_least(judging, jax->bytes, 25)
               : 0;
}

static void explain_preallocation(const struct judging *judging, uint64_t bytes)
{
    CONCLUDE(VERDICT_PREALLOCATION, "JAX's preallocation. It took %s at its start, needed or not.",
             SIZE_TEXT(bytes));
    SAY(remedy, "set XLA_PYTHON_CLIENT_PREALLOCATE=false.");
}

/* PyTorch has flushed its cache before its own failure, so only others gain from that. */
static uint64_t weigh_pytorchs_cache(const struct judging *judging)
{
    return is_asking(judging, FRAMEWORK_PYTORCH) ? 0 : judging->snapshot->tensors.idle;
}

static void explain_pytorchs_cache(const struct judging *judging, uint64_t bytes)
{
    CONCLUDE(VERDICT_OTHER_CACHE, "another library's cache. PyTorch keeps %s that it is not using.",
             SIZE_TEXT(bytes));
    SAY(remedy, "call torch.cuda.empty_cache() before %s.%s", before_what(judging),
        warning_of_graphs(judging));
}

static uint64_t weigh_cupys_cache(const struct judging *judging)
{
    const struct holder_row *cupy = hidden_cache(judging, FRAMEWORK_CUPY);
    return cupy && !is_asking(judging, FRAMEWORK_CUPY) ? if_at_least(judging, cupy->bytes, 25) : 0;
}

static void explain_cupys_cache(const struct judging *judging, uint64_t bytes)
{
    CONCLUDE(
        VERDICT_OTHER_CACHE,
        "another library. CuPy has %s, and gpupool cannot see how much of that is only cached.",
        SIZE_TEXT(bytes));
    SAY(remedy,
        "delete the arrays that are done with, and call "
        "cupy.get_default_memory_pool().free_all_blocks(), before %s.%s",
        before_what(judging), warning_of_graphs(judging));
}

/* Expandable segments have none, and would not free what is kept for graphs. */
static uint64_t weigh_fragmentation(const struct judging *judging)
{
    struct tensor_totals tensors = judging->snapshot->tensors;
    if (judging->oom->type != EVENT_TENSOR_OOM || judging->oom->kind != KIND_DEVICE)
        return 0;
    return if_at_least(
        judging, size_left(tensor_totals_cached(tensors), tensors.idle + tensors.in_graphs), 8);
}

static void explain_fragmentation(const struct judging *judging, uint64_t bytes)
{
    if (may_be_a_leak(judging, "fragmentation"))
        return;
    CONCLUDE(VERDICT_FRAGMENTATION,
             "fragmentation. %s is free in PyTorch's cache, but in gaps between tensors.",
             SIZE_TEXT(bytes));
    uint64_t spare = bytes - judging->shortfall;
    SAY(remedy, "set " EXPANDABLE_SEGMENTS ".");
    /* The job may not have reached its peak. */
    if (!if_at_least(judging, spare, 10))
        SAY(remedy,
            "set " EXPANDABLE_SEGMENTS ". That fits this request with "
            "only %s to spare, so a later one may still fail.",
            SIZE_TEXT(spare));
}

static uint64_t weigh_graphs(const struct judging *judging)
{
    return if_at_least(judging, judging->snapshot->tensors.in_graphs, 10);
}

static void explain_graphs(const struct judging *judging, uint64_t bytes)
{
    CONCLUDE(VERDICT_NEED, "real need, of CUDA graphs. PyTorch keeps %s for their replays.",
             SIZE_TEXT(bytes));
    SAY(remedy, "capture fewer graphs; with torch.compile, leave out mode=\"reduce-overhead\".");
}

static bool card_has_room(const struct judging *judging)
{
    const struct shortage *shortage = judging->shortage;
    if (judging->oom->used)
        return judging->pages <= judging->card_free;
    return !shortage->capacity ||
           judging->pages <= size_left(shortage->capacity, shortage_own_bytes(shortage));
}

static uint64_t weigh_other_processes(const struct judging *judging)
{
    const struct shortage *shortage = judging->shortage;
    uint64_t theirs = size_left(shortage_others_bytes(shortage),
                                size_min(MOST_FOR_A_CONTEXT, shortage->capacity / 6));
    bool is_in_the_way = judging->oom->cause == CAUSE_CARD || !card_has_room(judging);
    return is_in_the_way && theirs >= size_left(judging->pages, judging->card_free) ? theirs : 0;
}

static void explain_other_processes(const struct judging *judging, uint64_t bytes)
{
    if (judging->oom->integrated) {
        CONCLUDE(VERDICT_OTHER_PROCESSES,
                 "the host. This GPU shares its memory, and %s of that is in use by the system and "
                 "by programs on the CPU or GPU, this one too.",
                 SIZE_TEXT(shortage_others_bytes(judging->shortage)));
        SAY(remedy, "find the largest with top, and stop one or have it keep less.");
        return;
    }
    CONCLUDE(VERDICT_OTHER_PROCESSES,
             "other processes. %s of the card is not in this one's allocations, and the request "
             "would have fitted in that.",
             SIZE_TEXT(shortage_others_bytes(judging->shortage)));
    SAY(remedy, "find them in nvidia-smi, and stop one or use another card.");
}

static const struct explanation decisive[] = {{weigh_leak, explain_leak},
                                              {weigh_stranding, explain_stranding}};

static const struct explanation competing[] = {{weigh_preallocation, explain_preallocation},
                                               {weigh_pytorchs_cache, explain_pytorchs_cache},
                                               {weigh_cupys_cache, explain_cupys_cache},
                                               {weigh_fragmentation, explain_fragmentation},
                                               {weigh_graphs, explain_graphs},
                                               {weigh_other_processes, explain_other_processes}};

static bool explain_by_waste(const struct judging *judging)
{
    for (size_t i = 0; i < sizeof decisive / sizeof *decisive; i++) {
        uint64_t bytes = decisive[i].weigh(judging);
        if (bytes >= judging->shortfall) {
            decisive[i].explain(judging, bytes);
            return true;
        }
    }
    const struct explanation *best = NULL;
    uint64_t most = judging->shortfall - 1;
    for (size_t i = 0; i < sizeof competing / sizeof *competing; i++) {
        uint64_t bytes = competing[i].weigh(judging);
        best = bytes > most ? &competing[i] : best;
        most = size_max(most, bytes);
    }
    if (best)
        best->explain(judging, most);
    return best;
}

/* What is left. */

/* Where the tensors have come and gone many times and fitted, this step is a rare large one. */
static bool is_a_small_spike(const struct judging *judging, uint64_t whole)
{
    enum {
        LEAST_STEPS = 8
    };
    return judging->shortage->policy.spill == 0 && !judging->oom->integrated &&
           is_asking(judging, FRAMEWORK_PYTORCH) && judging->oom->kind != KIND_ASYNC &&
           judging->snapshot->tensors.swings >= LEAST_STEPS && judging->shortfall <= whole / 4;
}

static void explain_need(const struct judging *judging)
{
    const struct event *oom = judging->oom;
    uint64_t in_use =
        size_left(oom->live + oom->retained, tensor_totals_cached(judging->snapshot->tensors));
    uint64_t rounding =
        judging->shortage->page_tails +
        (judging->shortage->stranding_is_estimated ? 0 : size_left(oom->stranded, oom->avoidable));
    if (may_be_a_leak(judging, "real need"))
        return;
    if (rounding >= oom->size && rounding >= oom->live / 100) {
        CONCLUDE(
            VERDICT_NEED,
            "real need. %s is in use, and %s was lost in the driver's 2 MiB pages, as it would "
            "be without gpupool.",
            SIZE_TEXT(in_use), SIZE_TEXT(rounding));
        SAY(remedy, "make fewer and larger allocations, or keep fewer at once.");
        return;
    }
    CONCLUDE(VERDICT_NEED, "real need. %s is in use, and the card has no room for %s more.",
             SIZE_TEXT(in_use), SIZE_TEXT(oom->size));
    uint64_t whole = size_min(judging->shortage->capacity, judging->shortage->policy.limit);
    size_t unit = whole >= 8 * GIB ? GIB : MIB;
    if (is_a_small_spike(judging, whole))
        SAY(remedy,
            "earlier steps fitted, so set GPUPOOL_SPILL=%zu%c to let a rare large one finish, "
            "slowly, in host memory. If many are this large, use smaller batches.",
            (size_t)(whole / 2 / unit), unit == GIB ? 'G' : 'M');
    else
        SAY(remedy, "keep less on the card at once, for instance with smaller batches.");
}

static void explain_the_rest(const struct judging *judging)
{
    const struct event *oom = judging->oom;
    const struct holder_row *hidden = hidden_cache(judging, FRAMEWORK_NONE);
    if (oom->cause == CAUSE_LIMIT && card_has_room(judging)) {
        CONCLUDE(VERDICT_LIMIT, "the limit. The card itself has room for the request.");
        SAY(remedy, "run without GPUPOOL_LIMIT. To find a limit that is enough, log that run and "
                    "give the log to gpupool replay.");
    } else if (oom->cause == CAUSE_LIMIT && oom->used &&
               judging->pages <= judging->card_free + weigh_fragmentation(judging)) {
        CONCLUDE(VERDICT_LIMIT,
                 "the limit. Without it, the gaps in PyTorch's cache would be in the way.");
        SAY(remedy, "run without GPUPOOL_LIMIT, and set " EXPANDABLE_SEGMENTS ".");
    } else if (judging->shortage->stranding_is_estimated && oom->stranded >= judging->shortfall) {
        CONCLUDE(VERDICT_UNKNOWN,
                 "not known. This log is too old to tell whether the %s stranded was more than the "
                 "driver's own rounding.",
                 SIZE_TEXT(oom->stranded));
    } else if (!oom->used && card_has_room(judging)) {
        CONCLUDE(VERDICT_UNKNOWN, "not known. The driver did not say what else was on the card.");
    } else if (hidden && if_at_least(judging, hidden->bytes, 10) >= judging->shortfall) {
        CONCLUDE(VERDICT_UNKNOWN,
                 "real need, or fragmentation in %s's cache. gpupool cannot see how much of its %s "
                 "is in use.",
                 hidden->name, SIZE_TEXT(hidden->bytes));
        SAY(remedy, "keep less on the card at once, for instance with smaller batches.");
    } else {
        explain_need(judging);
    }
}

static uint64_t shortfall_of(const struct judging *judging)
{
    const struct event *oom = judging->oom;
    uint64_t under_limit = size_left(judging->shortage->policy.limit,
                                     size_left(oom->held, oom->spilled) + oom->retained);
    uint64_t room = oom->cause == CAUSE_LIMIT ? under_limit : judging->card_free;
    if (oom->used)
        room = size_min(under_limit, judging->card_free);
    return size_max(size_left(judging->pages, room), 1);
}

void verdict_judge(const struct shortage *shortage, struct verdict *verdict)
{
    const struct event *oom = &shortage->oom;
    struct judging *judging =
        &(struct judging){shortage,
                          oom,
                          &shortage->snapshot,
                          size_round_up(oom->size, DRIVER_PAGE),
                          oom->used ? size_left(shortage->capacity, oom->used) : 0,
                          .verdict = verdict};
    judging->shortfall = shortfall_of(judging);
    *verdict = (struct verdict){0};
    if (oom->kind == KIND_PINNED) {
        CONCLUDE(VERDICT_HOST, "the host could not pin %s more.", SIZE_TEXT(oom->size));
        SAY(remedy, "pin less at once, or leave the host more memory.");
    } else if (shortage->capacity && oom->size > shortage->capacity) {
        CONCLUDE(VERDICT_NEED, "the request of %s is larger than the card.", SIZE_TEXT(oom->size));
        SAY(remedy, "check how its size was worked out.");
    } else if (oom->cause == CAUSE_FRAMEWORK && judging->shortfall == 1) {
        CONCLUDE(VERDICT_MEMORY_FRACTION,
                 "PyTorch's own cap. It did not ask the driver, which had room.");
        SAY(remedy, "raise the share that torch.cuda.set_per_process_memory_fraction() was given.");
    } else if (oom->cause == CAUSE_CARD && oom->page_cache > 0 && card_has_room(judging)) {
        CONCLUDE(VERDICT_PAGE_CACHE,
                 "the host's page cache. This GPU shares the host's memory, of which %s holds "
                 "cached files that the driver did not take back.",
                 SIZE_TEXT(oom->page_cache));
        SAY(remedy, "as root, run: sync; echo 3 > /proc/sys/vm/drop_caches");
    } else if (!explain_by_waste(judging)) {
        explain_the_rest(judging);
    }
}
