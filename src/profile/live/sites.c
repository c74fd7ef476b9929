#include "profile/live/sites.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/text.h"
#include "profile/live/trend.h"
#include "profile/verdict/blame.h"

enum {
    MOST_SITES = 16384,
    LONGEST_PART = 120 /* of a name */
};

/* What sites are summed by. Never freed, because snapshots and queued events point to the text. */
struct site_label {
    UT_hash_handle hh;
    struct holder_row sum;
    struct label_key {
        enum event_role role;
        enum event_basis basis;
    } key;
    char text[];
};

/* The sites that differ only in their inner lines. */
struct site_group {
    struct group_key {
        uint64_t mix; /* first, as the hash function wants */
        const struct site_label *line;
        const struct site_label *library;
    } key;
    UT_hash_handle hh;
    struct site_row sum;
};

struct live_site {
    struct site_key {
        uint64_t mix; /* first, as the hash function wants */
        const char *library;
        uint32_t line;
        uint32_t inner;
        uint32_t kind;
        uint32_t is_backward;
    } key;
    UT_hash_handle hh;
    struct site_amount now;
    struct site_amount at_peak; /* once it has changed since */
    uint64_t last_change;
    uint64_t step;
    uint64_t frees_before_step;
    struct trend trend;
    bool is_meant_to_grow;
    struct site_label *labels[ROLE_LIBRARY + 1]; /* each may be NULL */
    struct site_group *group;                    /* the same */
};

/* Labels. */

static struct site_label *label_for(struct sites *sites, struct label_key key, const char *raw)
{
    size_t room = TEXT_MOST_GROWTH * strlen(raw) + 1;
    struct site_label *made = calloc(1, sizeof *made + room);
    if (!made)
        return NULL;
    struct text text = {made->text, 0, room};
    text_add_printable(&text, parse_span(raw));
    made->key = key;
    size_t length = sizeof key + text.length;
    unsigned hash = hash_bytes(&made->key, length);
    struct site_label *found;
    HASH_FIND_BYHASHVALUE(hh, sites->labels, &made->key, length, hash, found);
    if (!found)
        HASH_ADD_KEYPTR_BYHASHVALUE(hh, sites->labels, &made->key, length, hash, made);
    if (!found && HASH_WAS_ADDED(made))
        return made;
    free(made);
    return found;
}

static struct site_label *label_of_frame(struct sites *sites, struct label_key key,
                                         struct named_frame frame)
{
    char buffer[3 * LONGEST_PART];
    if (!frame.id)
        return NULL;
    const char *file = blame_short_path(frame.file);
    struct text text = TEXT_IN(buffer);
    text_format(&text, "%s:%u in %.*s", file + size_left(strlen(file), LONGEST_PART), frame.line,
                LONGEST_PART, frame.function);
    return label_for(sites, key, text_end(&text));
}

static bool jax_preallocates(void)
{
    const char *wanted = getenv("XLA_PYTHON_CLIENT_PREALLOCATE");
    const char *allocator = getenv("XLA_PYTHON_CLIENT_ALLOCATOR");
    return !text_starts_with_any(wanted, ANY_OF("false", "False", "0")) &&
           !text_starts_with_any(allocator, ANY_OF("platform"));
}

static enum event_basis basis_of(enum site_kind kind, const char *library)
{
    if (kind == SITE_TENSORS || !library)
        return BASIS_NONE;
    if (strcmp(library, BLAME_JAX) == 0)
        return jax_preallocates() ? BASIS_PREALLOCATED : BASIS_RESERVED;
    return kind == SITE_TENSOR_CACHE || strcmp(library, BLAME_CUPY) == 0 ? BASIS_RESERVED
                                                                         : BASIS_NONE;
}

static void label_site(struct sites *sites, struct live_site *site, const struct call_site *call)
{
    enum event_basis basis = basis_of(site->key.kind, call->library);
    struct label_key of_line = {ROLE_LINE, basis == BASIS_NONE ? BASIS_NONE : BASIS_RESERVED};
    site->labels[ROLE_LINE] = call->is_backward ? label_for(sites, of_line, "the backward pass")
                                                : label_of_frame(sites, of_line, call->line);
    site->labels[ROLE_INNER_LINE] =
        label_of_frame(sites, (struct label_key){.role = ROLE_INNER_LINE}, call->inner);
    site->is_meant_to_grow =
        blame_is_key_value_cache(call->line.file) || blame_is_key_value_cache(call->inner.file);
    if (call->library)
        site->labels[ROLE_LIBRARY] =
            label_for(sites, (struct label_key){ROLE_LIBRARY, basis}, call->library);
}

static struct site_group *group_for(struct sites *sites, const struct live_site *site)
{
    const struct site_label *line = site->labels[ROLE_LINE];
    const struct site_label *library = site->labels[ROLE_LIBRARY];
    struct group_key key = {(uintptr_t)line + 3 * (uintptr_t)library, line, library};
    struct site_group *group;
    HASH_FIND(hh, sites->groups, &key, sizeof key, group);
    if (group || !(group = calloc(1, sizeof *group)))
        return group;
    group->key = key;
    HASH_ADD(hh, sites->groups, key, sizeof key, group);
    if (HASH_WAS_ADDED(group))
        return group;
    free(group);
    return NULL;
}

/* Sites. */

static struct site_key site_key_of(enum site_kind kind, const struct call_site *call)
{
    uint64_t mix = (uintptr_t)call->library + ((uint64_t)call->line.id << 20) + call->inner.id;
    return (struct site_key){mix,  call->library,    call->line.id, call->inner.id,
                             kind, call->is_backward};
}

static struct live_site *site_at(const struct sites *sites, struct site_key key)
{
    struct live_site *site;
    HASH_FIND(hh, sites->by_key, &key, sizeof key, site);
    return site;
}

static struct live_site *add_site(struct sites *sites, struct site_key key)
{
    struct live_site *site = calloc(1, sizeof *site);
    if (!site)
        return NULL;
    site->key = key;
    HASH_ADD(hh, sites->by_key, key, sizeof key, site);
    if (!HASH_WAS_ADDED(site)) {
        free(site);
        return NULL;
    }
    hash_grow_by_count(site->hh.tbl);
    return site;
}

struct live_site *sites_find(struct sites *sites, enum site_kind kind, const struct call_site *call)
{
    struct call_site lineless = {call->library, .line.id = UINT32_MAX};
    struct live_site *site = site_at(sites, site_key_of(kind, call));
    bool is_full = !site && HASH_COUNT(sites->by_key) >= MOST_SITES;
    if (is_full)
        site = site_at(sites, site_key_of(kind, &lineless));
    if (site || !(site = add_site(sites, site_key_of(kind, is_full ? &lineless : call))))
        return site;
    lineless.line.id = 0;
    label_site(sites, site, is_full ? &lineless : call);
    if (is_full)
        site->labels[ROLE_LINE] = label_for(sites, (struct label_key){.role = ROLE_LINE},
                                            "lines beyond those that gpupool keeps apart");
    site->group = group_for(sites, site);
    return site;
}

enum site_kind sites_kind_of(const struct live_site *site)
{
    return site->key.kind;
}

static struct site_amount amount_at_peak(const struct sites *sites, const struct live_site *site)
{
    return site->last_change <= sites->changes_at_peak ? site->now : site->at_peak;
}

static void begin_change(struct sites *sites, struct live_site *site)
{
    site->at_peak = amount_at_peak(sites, site);
    site->last_change = ++sites->changes;
}

/* A loop that frees nothing is building something, as a model's constructor does. */
static void begin_step(struct sites *sites, struct live_site *site, uint64_t step)
{
    struct site_amount now = site->now;
    if (site->step == 0 || sites->frees > site->frees_before_step)
        trend_note(&site->trend, step, now.blocks + now.samples,
                   now.bytes + now.samples * SITES_BYTES_A_SAMPLE);
    site->step = step;
    site->frees_before_step = sites->frees;
    sites->step = size_max(sites->step, step);
}

void sites_add(struct sites *sites, struct live_site *site, struct site_amount amount,
               uint64_t step)
{
    if (step > site->step)
        begin_step(sites, site, step);
    begin_change(sites, site);
    site->now.blocks += amount.blocks;
    site->now.bytes += amount.bytes;
    site->now.samples += amount.samples;
}

void sites_remove(struct sites *sites, struct live_site *site, struct site_amount amount)
{
    begin_change(sites, site);
    site->now.blocks -= amount.blocks;
    site->now.bytes -= amount.bytes;
    site->now.samples -= amount.samples;
    sites->frees++;
}

/* Ranking. */

static struct site_amount amount_for(const struct sites *sites, const struct live_site *site,
                                     struct site_query query)
{
    if (query.sees_tensors && site->key.kind == SITE_TENSOR_CACHE)
        return (struct site_amount){0};
    return query.at_peak ? amount_at_peak(sites, site) : site->now;
}

static uint64_t samples_in_all(const struct sites *sites, struct site_query query)
{
    uint64_t samples = 0;
    for (const struct live_site *site = sites->by_key; site; site = site->hh.next)
        samples += amount_for(sites, site, query).samples;
    return samples;
}

static void add_to_sum(const struct sites *sites, struct site_query query, uint64_t samples,
                       const struct live_site *site, struct holder_row *sum)
{
    struct site_amount amount = amount_for(sites, site, query);
    uint64_t bytes = amount.bytes;
    if (amount.samples > 0 && samples > 0) {
        bytes += query.small_bytes * amount.samples / samples;
        sum->basis = BASIS_SAMPLED;
    }
    sum->bytes += bytes;
    /* A cache grows whenever sizes vary. */
    if (sum->basis >= BASIS_RESERVED || site->is_meant_to_grow)
        return;
    struct trend_growth growth = trend_growth_at(&site->trend, sites->step);
    sum->growth += size_min(growth.bytes, bytes);
    sum->steps = (uint32_t)size_max(sum->steps, growth.steps);
}

/* Into the labels of one role, from the sites of one line or else of all. */
static void sum_up(struct sites *sites, struct site_query query, enum event_role role,
                   const char *line)
{
    uint64_t samples = samples_in_all(sites, query);
    for (struct site_label *label = sites->labels; label; label = label->hh.next)
        label->sum = (struct holder_row){label->text, .basis = label->key.basis};
    for (const struct live_site *site = sites->by_key; site; site = site->hh.next) {
        bool is_left_out = role == ROLE_LIBRARY && site->key.kind == SITE_TENSORS;
        if (!site->labels[role] || is_left_out ||
            (line && (!site->labels[ROLE_LINE] || site->labels[ROLE_LINE]->text != line)))
            continue;
        add_to_sum(sites, query, samples, site, &site->labels[role]->sum);
        if (role != ROLE_LINE)
            site->labels[role]->sum.growth = 0;
    }
}

static uint64_t growth_that_matters(const struct holder_row *row)
{
    return row->growth >= size_max(row->bytes / 10, 4 * SITES_BYTES_A_SAMPLE) ? row->growth : 0;
}

/* Removes it from the sums. Its name is NULL where none is left. */
static struct holder_row take_largest(struct sites *sites, bool by_growth)
{
    struct holder_row none = {0};
    struct holder_row *best = &none;
    for (struct site_label *label = sites->labels; label; label = label->hh.next) {
        label->sum.growth = growth_that_matters(&label->sum);
        if (by_growth ? label->sum.growth > best->growth : label->sum.bytes > best->bytes)
            best = &label->sum;
    }
    struct holder_row row = *best;
    row.steps = row.growth ? row.steps : 0;
    *best = (struct holder_row){0};
    return row;
}

/* The last place among the lines is for one that grows, if none of those before it does. */
static void rank(struct sites *sites, enum event_role role, struct snapshot *snapshot)
{
    for (size_t i = 0; i < SNAPSHOT_LINES; i++) {
        bool wants_growth = i + 1 == SNAPSHOT_LINES && !snapshot_growing_line(snapshot);
        struct holder_row row = wants_growth ? take_largest(sites, true) : (struct holder_row){0};
        if (!row.name)
            row = take_largest(sites, false);
        if (row.name)
            snapshot_add(snapshot, role, row);
    }
}

void sites_rank(struct sites *sites, struct site_query query, struct snapshot *snapshot)
{
    const struct holder_rows *lines = &snapshot->rows[ROLE_LINE];
    sum_up(sites, query, ROLE_LIBRARY, NULL);
    rank(sites, ROLE_LIBRARY, snapshot);
    sum_up(sites, query, ROLE_LINE, NULL);
    uint64_t all = 0;
    for (const struct site_label *label = sites->labels; label; label = label->hh.next)
        all += label->sum.bytes;
    rank(sites, ROLE_LINE, snapshot);
    if (lines->count == 0 || lines->of[0].bytes < all / 5 * 2)
        return;
    sum_up(sites, query, ROLE_INNER_LINE, lines->of[0].name);
    rank(sites, ROLE_INNER_LINE, snapshot);
}

static int most_telling_first(const struct site_group *a, const struct site_group *b)
{
    int order = size_compare(b->sum.holder.growth > 0, a->sum.holder.growth > 0);
    return order ? order : size_compare(b->sum.holder.bytes, a->sum.holder.bytes);
}

static int most_bytes_first(const void *first, const void *second)
{
    return size_compare(((const struct site_row *)second)->holder.bytes,
                        ((const struct site_row *)first)->holder.bytes);
}

static void sum_up_groups(struct sites *sites, struct site_query query)
{
    uint64_t samples = samples_in_all(sites, query);
    for (struct site_group *group = sites->groups; group; group = group->hh.next) {
        const struct site_label *line = group->key.line;
        const struct site_label *library = group->key.library;
        group->sum = (struct site_row){
            {line ? line->text : NULL, .basis = library ? library->key.basis : BASIS_NONE},
            .library = library ? library->text : NULL};
    }
    for (const struct live_site *site = sites->by_key; site; site = site->hh.next) {
        struct site_amount amount = amount_for(sites, site, query);
        if (!site->group)
            continue;
        add_to_sum(sites, query, samples, site, &site->group->sum.holder);
        site->group->sum.blocks += amount.blocks + amount.samples;
    }
    for (struct site_group *group = sites->groups; group; group = group->hh.next) {
        struct holder_row *sum = &group->sum.holder;
        sum->growth = sum->name ? growth_that_matters(sum) : 0;
        sum->steps = sum->growth ? sum->steps : 0;
    }
    HASH_SRT(hh, sites->groups, most_telling_first);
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

size_t sites_list(struct sites *sites, struct site_query query, struct site_row *rows, size_t most)
{
    size_t most_named = most - size_min(most, 1 + most / 6);
    size_t count = 0;
    sum_up_groups(sites, query);
    for (const struct site_group *group = sites->groups;
         group && group->sum.holder.bytes > 0 && most > 0; group = group->hh.next) {
        if (count < most_named) {
            rows[count++] = group->sum;
            continue;
        }
        struct site_row *rest = rest_of(&group->sum, rows, most_named, &count, most);
        rest->holder.bytes += group->sum.holder.bytes;
        rest->blocks += group->sum.blocks;
    }
    if (count > 0)
        qsort(rows, count, sizeof *rows, most_bytes_first);
    return count;
}

void sites_name_asker(struct sites *sites, enum site_kind kind, const struct call_site *call,
                      struct snapshot *snapshot)
{
    const struct live_site *site = sites_find(sites, kind, call);
    if (site && site->labels[ROLE_LINE])
        snapshot_add(snapshot, ROLE_ASKING_LINE,
                     (struct holder_row){.name = site->labels[ROLE_LINE]->text});
    if (site && site->labels[ROLE_LIBRARY])
        snapshot_add(snapshot, ROLE_ASKING_LIBRARY,
                     (struct holder_row){.name = site->labels[ROLE_LIBRARY]->text});
}
