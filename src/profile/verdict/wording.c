#include "profile/verdict/wording.h"

/* So that the longest verdict fits its buffer. */
#define NAME "%.200s"

static void add_request(struct text *text, const char *margin, const struct shortage *shortage)
{
    const struct event *oom = &shortage->oom;
    const char *line = snapshot_name(&shortage->snapshot, ROLE_ASKING_LINE);
    const char *library = snapshot_name(&shortage->snapshot, ROLE_ASKING_LIBRARY);
    text_format(text, "%sA request for %s%s was refused by ", margin, SIZE_TEXT(oom->size),
                oom->kind == KIND_PINNED ? " of pinned memory" : "");
    if (oom->cause == CAUSE_LIMIT && shortage->policy.limit != SIZE_UNLIMITED)
        text_format(text, "the limit of %s.\n", SIZE_TEXT(shortage->policy.limit));
    else if (oom->cause == CAUSE_FRAMEWORK)
        text_format(text, "%s itself.\n",
                    shortage_asker(shortage) == FRAMEWORK_JAX ? "JAX" : "PyTorch");
    else
        text_format(text, "the %s.\n", oom->cause ? event_cause_words[oom->cause] : "driver");
    if (line && library)
        text_format(text, "%sIt came from " NAME ", through " NAME ".\n", margin, line, library);
    else if (line || library)
        text_format(text, "%sIt came from " NAME ".\n", margin, line ? line : library);
}

static void start_part(struct text *text, const char *margin, uint64_t bytes)
{
    text_format(text, "%s  %11s  ", margin, SIZE_TEXT(bytes));
}

static void add_part(struct text *text, const char *margin, uint64_t bytes, const char *name)
{
    start_part(text, margin, bytes);
    text_format(text, "%s\n", name);
}

/* The roles are those of the framework that asked, where that is JAX, and otherwise PyTorch's. */
static uint64_t in_jax_arrays(const struct shortage *shortage)
{
    return shortage_asker(shortage) == FRAMEWORK_JAX ? inspection_total(&shortage->inspection) : 0;
}

static void add_roles(struct text *text, const char *margin, const struct shortage *shortage)
{
    static const char *const names[PURPOSES] = {
        "weights",     "gradients",           "the optimizer's state",
        "activations", "the key-value cache", "other tensors"};
    for (enum purpose purpose = 0; purpose < PURPOSES; purpose++)
        if (shortage->inspection.roles[purpose] > 0)
            add_part(text, margin, shortage->inspection.roles[purpose],
                     purpose == PURPOSE_OTHER && in_jax_arrays(shortage) ? "other arrays"
                                                                         : names[purpose]);
}

/* All that the program has from the driver, beyond PyTorch's tensors and cache. */
static void add_libraries(struct text *text, const char *margin, const struct shortage *shortage)
{
    const struct snapshot *snapshot = &shortage->snapshot;
    const struct holder_rows *named = &snapshot->rows[ROLE_LIBRARY];
    uint64_t unnamed = size_left(shortage->oom.live, snapshot->tensors.reserved);
    struct holder_row rows[SNAPSHOT_LIBRARIES + 2];
    size_t count = 0;
    uint64_t all = 0;
    for (const struct holder_row *row = named->of; row < named->of + named->count; row++) {
        unnamed = size_left(unnamed, row->bytes);
        if (framework_named(row->name) == FRAMEWORK_JAX && in_jax_arrays(shortage))
            add_part(text, margin, size_left(row->bytes, in_jax_arrays(shortage)),
                     "free in JAX's pool");
        else
            rows[count++] = *row;
    }
    if (unnamed > 0) {
        bool is_alone = count == 0 && !snapshot->tensors.are_seen;
        rows[count++] = (struct holder_row){
            is_alone ? "the program's allocations" : "other allocations", .bytes = unnamed};
    }
    if (shortage->oom.retained > 0)
        rows[count++] = (struct holder_row){"the driver's pools for cudaMallocAsync and graphs",
                                            .bytes = shortage->oom.retained};
    if (count == 0)
        return;
    for (size_t i = 0; i < count; i++)
        all += rows[i].bytes;
    start_part(text, margin, all);
    for (size_t i = 0; i < count; i++) {
        text_format(text, "%s%s" NAME, i > 0 ? ", " : "",
                    rows[i].basis >= BASIS_RESERVED ? "reserved by " : "", rows[i].name);
        if (count > 1)
            text_format(text, " (%s)", SIZE_TEXT(rows[i].bytes));
    }
    text_add(text, "\n");
}

static void add_split(struct text *text, const char *margin, const struct shortage *shortage)
{
    const struct event *oom = &shortage->oom;
    struct tensor_totals tensors = shortage->snapshot.tensors;
    if (oom->used && oom->page_cache)
        text_format(
            text, "%sOf the card's %s, %s was free, counting %s of the host's page cache. The rest",
            margin, SIZE_TEXT(shortage->capacity), SIZE_TEXT(shortage_card_free(shortage)),
            SIZE_TEXT(oom->page_cache));
    else if (oom->used)
        text_format(text, "%sOf the card's %s, %s was free. The rest", margin,
                    SIZE_TEXT(shortage->capacity), SIZE_TEXT(shortage_card_free(shortage)));
    else if (oom->held > 0)
        text_format(text, "%sThe process had", margin);
    else
        return;
    if (oom->spilled > 0)
        text_format(text, ", with %s spilled to host memory", SIZE_TEXT(oom->spilled));
    text_add(text, ":\n");
    if (tensors.are_seen || in_jax_arrays(shortage))
        add_roles(text, margin, shortage);
    if (tensors.are_seen) {
        if (inspection_total(&shortage->inspection) == 0 || in_jax_arrays(shortage))
            add_part(text, margin, tensors.live, "PyTorch's tensors");
        start_part(text, margin, tensor_totals_cached(tensors));
        text_add(text, "free in PyTorch's cache");
        if (tensors.in_graphs > 0)
            text_format(text, ", of which %s is kept for CUDA graphs",
                        SIZE_TEXT(tensors.in_graphs));
        text_add(text, "\n");
    }
    add_libraries(text, margin, shortage);
    add_part(text, margin, shortage_spare_bytes(shortage), "gpupool's cache, and rounding");
    if (oom->used)
        add_part(text, margin, shortage_others_bytes(shortage),
                 oom->integrated
                     ? "the host's own use, other processes, and CUDA's contexts and kernels"
                     : "other processes, and CUDA's contexts and kernels");
}

static void add_line(struct text *text, const char *margin, const struct holder_row *row,
                     uint64_t whole, const char *indent)
{
    char size[sizeof(struct size_text) + 1] = "~";
    stpcpy(size + (row->basis == BASIS_SAMPLED), SIZE_TEXT(row->bytes));
    unsigned percent =
        (unsigned)((double)size_min(row->bytes, whole) * 100 / (double)size_max(whole, 1) + 0.5);
    text_format(text, "%s  %11s %4u%%  %s" NAME, margin, size, percent, indent, row->name);
    if (row->basis >= BASIS_RESERVED)
        text_add(text, " (reserved)");
    if (row->growth > 0)
        text_format(text, " (grew by %s in %u steps)", SIZE_TEXT(row->growth), row->steps);
    text_add(text, "\n");
}

void wording_add_lines(struct text *text, const char *margin, const char *title,
                       const struct snapshot *snapshot, uint64_t whole)
{
    const struct holder_rows *lines = &snapshot->rows[ROLE_LINE];
    const struct holder_rows *inner = &snapshot->rows[ROLE_INNER_LINE];
    bool any_sampled = false;
    uint64_t shown = 0;
    if (lines->count == 0)
        return;
    for (size_t i = 0; i < lines->count; i++) {
        any_sampled |= lines->of[i].basis == BASIS_SAMPLED;
        shown += lines->of[i].bytes;
    }
    whole = size_max(whole, shown);
    text_format(text, "%s%s%s:\n", margin, title,
                any_sampled ? " (~: estimated from a sample of its tensors)" : "");
    for (size_t i = 0; i < lines->count; i++) {
        add_line(text, margin, &lines->of[i], whole, "");
        for (size_t j = 0; i == 0 && j < inner->count; j++)
            add_line(text, margin, &inner->of[j], whole, "  of that, ");
    }
}

/* Below the roles there is room for fewer lines. One that grows keeps a place. */
static struct snapshot lines_to_show(const struct shortage *shortage)
{
    enum {
        BELOW_ROLES = 3
    };
    struct snapshot snapshot = shortage->snapshot;
    struct holder_rows *lines = &snapshot.rows[ROLE_LINE];
    const struct holder_row *growing = snapshot_growing_line(&snapshot);
    if (inspection_total(&shortage->inspection) == 0)
        return snapshot;
    if (growing && growing >= lines->of + BELOW_ROLES)
        lines->of[BELOW_ROLES - 1] = *growing;
    /* JAX's lines are those that happened to make its pool grow. */
    lines->count = in_jax_arrays(shortage) ? 0 : size_min(lines->count, BELOW_ROLES);
    snapshot.rows[ROLE_INNER_LINE].count = 0;
    return snapshot;
}

void wording_add_conclusion(struct text *text, const char *margin, const struct shortage *shortage,
                            const struct verdict *verdict)
{
    text_format(text, "Cause: %s%s\n", verdict->why,
                shortage->inspection.is_unfinished
                    ? " (gpupool stopped looking at Python's objects after a second.)"
                    : "");
    if (verdict->remedy[0])
        text_format(text, "%sTo do: %s\n", margin, verdict->remedy);
}

void wording_add_verdict(struct text *text, const char *margin, const struct shortage *shortage)
{
    struct snapshot snapshot = lines_to_show(shortage);
    struct verdict verdict;
    verdict_judge(shortage, &verdict);
    add_request(text, margin, shortage);
    if (shortage->oom.kind != KIND_PINNED)
        add_split(text, margin, shortage);
    wording_add_lines(text, margin, "The lines that allocated most of what was in use", &snapshot,
                      size_left(shortage->oom.live, tensor_totals_cached(snapshot.tensors)));
    text_add(text, margin);
    wording_add_conclusion(text, margin, shortage, &verdict);
}
