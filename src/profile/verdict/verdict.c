#include "profile/verdict/verdict.h"

#include <stdio.h>

#include "pool/segment.h"
#include "profile/verdict/spill_offer.h"

const char *const verdict_cause_words[VERDICT_CAUSES] = {
    "unknown",         "need",          "leak",      "fragmentation",   "other_cache",
    "other_processes", "preallocation", "stranding", "memory_fraction", "host",
    "page_cache"};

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
    uint64_t shortfall; /* of the request, or of the whole job where that is known; at least 1 */
    uint64_t excess;    /* of what the job needs over its room; 0 where that is not known */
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
    return shortage_asker(judging->shortage) == framework;
}

static bool has_roles(const struct judging *judging)
{
    return inspection_total(&judging->shortage->inspection) > 0;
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
    if (!judging->oom->no_lines || has_roles(judging))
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
    uint64_t growth = snapshot_growth(judging->snapshot);
    /* Activations and caches grow too, and are meant to. */
    if (has_roles(judging))
        growth = size_min(growth, judging->shortage->inspection.roles[PURPOSE_OTHER]);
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

/* Causes of which the largest wins. The inspector has asked JAX and CuPy, where it has run. */

static uint64_t weigh_preallocation(const struct judging *judging)
{
    const struct holder_row *jax = hidden_cache(judging, FRAMEWORK_JAX);
    return !has_roles(judging) && jax && jax->basis == BASIS_PREALLOCATED &&
                   !is_asking(judging, FRAMEWORK_JAX)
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
    return !has_roles(judging) && cupy && !is_asking(judging, FRAMEWORK_CUPY)
               ? if_at_least(judging, cupy->bytes, 25)
               : 0;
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

static bool could_use_pytorchs_gaps(const struct judging *judging)
{
    const struct event *oom = judging->oom;
    /* The room that the excess is measured against has the gaps in it, unless CuPy or JAX asked. */
    if (judging->excess > 0 && !framework_table[shortage_asker(judging->shortage)].hides_cache)
        return false;
    if (oom->type == EVENT_TENSOR_OOM)
        return oom->kind == KIND_DEVICE;
    return !is_asking(judging, FRAMEWORK_PYTORCH) && oom->cause != CAUSE_FRAMEWORK;
}

/* Expandable segments have none, and would not free what is kept for graphs. */
static uint64_t weigh_fragmentation(const struct judging *judging)
{
    struct tensor_totals tensors = judging->snapshot->tensors;
    if (!could_use_pytorchs_gaps(judging))
        return 0;
    uint64_t gaps = size_left(tensor_totals_cached(tensors), tensors.idle + tensors.in_graphs);
    /* Where the inspector has a remedy of its own, one that only just fits is the worse advice. */
    bool is_close = !if_at_least(judging, size_left(gaps, judging->shortfall), 10);
    return is_close && judging->shortage->inspection.cause ? 0 : if_at_least(judging, gaps, 8);
}

static void explain_fragmentation(const struct judging *judging, uint64_t bytes)
{
    if (may_be_a_leak(judging, "fragmentation"))
        return;
    CONCLUDE(VERDICT_FRAGMENTATION,
             "fragmentation. %s is free in PyTorch's cache, but in gaps between tensors.",
             SIZE_TEXT(bytes));
    uint64_t spare = bytes - judging->shortfall;
    const char *effect = judging->oom->type == EVENT_TENSOR_OOM
                             ? ""
                             : ", so that PyTorch can give that memory to other libraries when "
                               "gpupool or the program empties its cache";
    SAY(remedy, "set " EXPANDABLE_SEGMENTS "%s.", effect);
    /* The job may not have reached its peak. */
    if (!if_at_least(judging, spare, 10))
        SAY(remedy,
            "set " EXPANDABLE_SEGMENTS "%s. That fits this request with "
            "only %s to spare, so a later one may still fail.",
            effect, SIZE_TEXT(spare));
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
    bool fits_the_limit = judging->excess == 0 ||
                          shortage_own_bytes(shortage) + judging->excess <= shortage->policy.limit;
    return is_in_the_way && fits_the_limit &&
                   theirs >= size_left(judging->pages, judging->card_free)
               ? theirs
               : 0;
}

/* Gives the one with most free in PyTorch's cache, where that would have been enough; or NULL. */
static const struct holder_row *name_neighbours(const struct judging *judging, struct text *text)
{
    const struct holder_rows *rows = &judging->snapshot->rows[ROLE_PROCESS];
    const struct holder_row *idlest = NULL;
    for (const struct holder_row *row = rows->of; row < rows->of + rows->count; row++) {
        text_format(text, " %.80s has %s", row->name, SIZE_TEXT(row->bytes));
        if (row->cached >= row->bytes / 10)
            text_format(text, ", of which %s is idle in PyTorch's cache", SIZE_TEXT(row->cached));
        text_add(text, ".");
        if (row->cached >= (idlest ? idlest->cached : judging->shortfall))
            idlest = row;
    }
    return idlest;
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
    char buffer[VERDICT_LONGEST_SENTENCE - 200];
    struct text known = TEXT_IN(buffer);
    const struct holder_row *idlest = name_neighbours(judging, &known);
    CONCLUDE(VERDICT_OTHER_PROCESSES,
             "other processes. %s of the card is not in this one's allocations, and %s would have "
             "fitted in that.%s",
             SIZE_TEXT(shortage_others_bytes(judging->shortage)),
             judging->excess ? "what the job lacks" : "the request", text_end(&known));
    if (idlest)
        SAY(remedy, "start that process with GPUPOOL_RECLAIM=shared, so that it gives up its idle "
                    "cache when this one needs it.");
    else
        SAY(remedy, "%sstop one or use another card.",
            known.length ? "" : "find them in nvidia-smi, and ");
}

/* The inspector names waste only where the job would fit without it. */
static enum verdict_cause cause_found(const struct judging *judging)
{
    const struct inspection *found = &judging->shortage->inspection;
    enum verdict_cause cause =
        found->cause && found->why && found->remedy ? VERDICT_CAUSES - 1 : VERDICT_UNKNOWN;
    while (cause && strcmp(found->cause, verdict_cause_words[cause]) != 0)
        cause--;
    return cause;
}

static uint64_t weigh_waste_found(const struct judging *judging)
{
    bool is_need = cause_found(judging) == VERDICT_NEED && judging->shortage->inspection.needed;
    return cause_found(judging) && !is_need ? UINT64_MAX : 0;
}

static void explain_as_found(const struct judging *judging, uint64_t bytes)
{
    const struct inspection *found = &judging->shortage->inspection;
    CONCLUDE(cause_found(judging), "%s", found->why);
    SAY(remedy, "%s", found->remedy);
    judging->verdict->fitting_batch = found->fitting_batch;
}

static const struct explanation decisive[] = {{weigh_waste_found, explain_as_found},
                                              {weigh_leak, explain_leak},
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

static struct text end_of_remedy(const struct judging *judging)
{
    char *remedy = judging->verdict->remedy;
    return (struct text){remedy, strlen(remedy), sizeof judging->verdict->remedy};
}

static void offer_spilling(const struct judging *judging)
{
    struct text remedy = end_of_remedy(judging);
    spill_offer_add(&remedy, judging->shortage, judging->shortfall);
    text_end(&remedy);
}

static void mention_the_limit(const struct judging *judging)
{
    struct text remedy = end_of_remedy(judging);
    text_format(&remedy,
                "%s card itself has room beyond GPUPOOL_LIMIT, and gpupool replay finds a limit "
                "that is enough in the log of a run without it.",
                remedy.length ? " The" : "the");
    text_end(&remedy);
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
    CONCLUDE(VERDICT_NEED, "real need. %s is in use, and there is no room for %s more.",
             SIZE_TEXT(in_use), SIZE_TEXT(oom->size));
    SAY(remedy, "keep less on the card at once, for instance with smaller batches.");
    offer_spilling(judging);
}

static void explain_the_rest(const struct judging *judging)
{
    const struct event *oom = judging->oom;
    const struct holder_row *hidden =
        has_roles(judging) ? NULL : hidden_cache(judging, FRAMEWORK_NONE);
    if (cause_found(judging)) {
        explain_as_found(judging, 0);
        offer_spilling(judging);
    } else if (judging->shortage->stranding_is_estimated && oom->stranded >= judging->shortfall) {
        CONCLUDE(VERDICT_UNKNOWN,
                 "not known. This log is too old to tell whether the %s stranded was more than the "
                 "driver's own rounding.",
                 SIZE_TEXT(oom->stranded));
    } else if (!oom->used && oom->cause != CAUSE_LIMIT && card_has_room(judging)) {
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

void verdict_judge(const struct shortage *shortage, struct verdict *verdict)
{
    const struct event *oom = &shortage->oom;
    uint64_t excess = size_left(shortage->inspection.needed, shortage_room(shortage));
    struct judging *judging = &(struct judging){shortage,
                                                oom,
                                                &shortage->snapshot,
                                                size_round_up(oom->size, DRIVER_PAGE),
                                                shortage_card_free(shortage),
                                                size_max(shortage_lacking(shortage), excess),
                                                excess,
                                                verdict};
    *verdict = (struct verdict){0};
    if (oom->kind == KIND_PINNED) {
        CONCLUDE(VERDICT_HOST, "the host could not pin %s more.", SIZE_TEXT(oom->size));
        SAY(remedy, "pin less at once, or leave the host more memory.");
    } else if (oom->size > shortage_whole(shortage) && !cause_found(judging)) {
        CONCLUDE(VERDICT_NEED, "the request of %s is larger than the %s.", SIZE_TEXT(oom->size),
                 shortage->capacity && oom->size > shortage->capacity ? "card" : "limit");
        SAY(remedy, "check how its size was worked out.");
    } else if (oom->cause == CAUSE_FRAMEWORK && shortage_lacking(shortage) == 1 &&
               !is_asking(judging, FRAMEWORK_JAX)) {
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
    if (oom->cause == CAUSE_LIMIT && card_has_room(judging))
        mention_the_limit(judging);
}
