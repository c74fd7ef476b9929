#include "profile/live/sites.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/text.h"
#include "profile/verdict/blame.h"

enum {
    MOST_SITES = 16384,
    LONGEST_PART = 120 /* of a name */
};

/* Never freed, because snapshots and queued events point to the text. */
struct site_label {
    struct site_name name;
    UT_hash_handle hh;
    struct label_key {
        enum event_role role;
        enum event_basis basis;
    } key;
    char text[];
};

struct site_key {
    uint64_t mix; /* first, as the hash function wants */
    const char *library;
    uint32_t line;
    uint32_t inner;
    uint32_t kind;
    uint32_t is_backward;
};

struct live_site {
    struct holder holder;
    enum site_kind kind;
    uint64_t step;
    uint64_t frees_before_step;
    struct trend trend;
    bool is_meant_to_grow;
    const struct site_name *names[ROLE_LIBRARY + 1]; /* each may be NULL */
};

/* Labels. */

static const struct site_name *name_for(struct sites *sites, struct label_key key, const char *raw)
{
    size_t room = TEXT_MOST_GROWTH * strlen(raw) + 1;
    struct site_label *made = calloc(1, sizeof *made + room);
    if (!made)
        return NULL;
    struct text text = {made->text, 0, room};
    text_add_printable(&text, parse_span(raw));
    made->key = key;
    made->name = (struct site_name){made->text, key.basis, HASH_COUNT(sites->labels) + 1};
    size_t length = sizeof key + text.length;
    unsigned hash = hash_bytes(&made->key, length);
    struct site_label *found;
    HASH_FIND_BYHASHVALUE(hh, sites->labels, &made->key, length, hash, found);
    if (!found)
        HASH_ADD_KEYPTR_BYHASHVALUE(hh, sites->labels, &made->key, length, hash, made);
    if (!found && HASH_WAS_ADDED(made))
        return &made->name;
    free(made);
    return found ? &found->name : NULL;
}

const char *sites_keep_text(struct sites *sites, const char *text)
{
    const struct site_name *name =
        HASH_COUNT(sites->labels) < 4 * MOST_SITES
            ? name_for(sites, (struct label_key){.role = ROLE_NONE}, text)
            : NULL;
    return name ? name->text : NULL;
}

static const struct site_name *name_of_frame(struct sites *sites, struct label_key key,
                                             struct named_frame frame)
{
    char buffer[3 * LONGEST_PART];
    if (!frame.id)
        return NULL;
    const char *file = blame_short_path(frame.file);
    struct text text = TEXT_IN(buffer);
    text_format(&text, "%s:%u in %.*s", file + size_left(strlen(file), LONGEST_PART), frame.line,
                LONGEST_PART, frame.function);
    return name_for(sites, key, text_end(&text));
}

static enum event_basis basis_of_jax(void)
{
    const char *wanted = getenv("XLA_PYTHON_CLIENT_PREALLOCATE");
    if (text_starts_with_any(getenv("XLA_PYTHON_CLIENT_ALLOCATOR"), ANY_OF("platform")))
        return BASIS_NONE;
    return text_starts_with_any(wanted, ANY_OF("false", "False", "0")) ? BASIS_RESERVED
                                                                       : BASIS_PREALLOCATED;
}

static enum event_basis basis_of(enum site_kind kind, enum framework framework)
{
    if (framework == FRAMEWORK_JAX)
        return basis_of_jax();
    return kind == SITE_TENSOR_CACHE || framework_table[framework].hides_cache ? BASIS_RESERVED
                                                                               : BASIS_NONE;
}

static void label_site(struct sites *sites, struct live_site *site, const struct call_site *call)
{
    enum event_basis basis = basis_of(site->kind, call->framework);
    struct label_key of_line = {ROLE_LINE, basis == BASIS_NONE ? BASIS_NONE : BASIS_RESERVED};
    site->names[ROLE_LINE] = call->is_backward ? name_for(sites, of_line, "the backward pass")
                                               : name_of_frame(sites, of_line, call->line);
    site->names[ROLE_INNER_LINE] =
        name_of_frame(sites, (struct label_key){.role = ROLE_INNER_LINE}, call->inner);
    site->is_meant_to_grow =
        blame_is_key_value_cache(call->line.file) || blame_is_key_value_cache(call->inner.file);
    if (call->library)
        site->names[ROLE_LIBRARY] =
            name_for(sites, (struct label_key){ROLE_LIBRARY, basis}, call->library);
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
    return holder_table_find(&sites->table, &key, sizeof key);
}

static struct live_site *add_site(struct sites *sites, struct site_key key)
{
    struct live_site *site = holder_table_add(&sites->table, &key, sizeof key, sizeof *site);
    if (site)
        site->kind = key.kind;
    return site;
}

struct live_site *sites_find(struct sites *sites, enum site_kind kind, const struct call_site *call)
{
    struct call_site lineless = {call->library, call->framework, .line.id = UINT32_MAX};
    struct live_site *site = site_at(sites, site_key_of(kind, call));
    bool is_full = !site && HASH_COUNT(sites->table.by_key) >= MOST_SITES;
    if (is_full)
        site = site_at(sites, site_key_of(kind, &lineless));
    if (site || !(site = add_site(sites, site_key_of(kind, is_full ? &lineless : call))))
        return site;
    lineless.line.id = 0;
    label_site(sites, site, is_full ? &lineless : call);
    if (is_full)
        site->names[ROLE_LINE] = name_for(sites, (struct label_key){.role = ROLE_LINE},
                                          "lines beyond those that gpupool keeps apart");
    return site;
}

enum site_kind sites_kind_of(const struct live_site *site)
{
    return site->kind;
}

/* A loop that frees nothing is building something, as a model's constructor does. */
static void begin_step(struct sites *sites, struct live_site *site, uint64_t step)
{
    struct holder_amount now = site->holder.now;
    if (site->step == 0 || sites->frees > site->frees_before_step)
        trend_note(&site->trend, step, now.blocks + now.samples,
                   now.bytes + now.samples * SITES_BYTES_A_SAMPLE);
    site->step = step;
    site->frees_before_step = sites->frees;
    sites->step = size_max(sites->step, step);
}

void sites_add(struct sites *sites, struct live_site *site, struct holder_amount amount,
               uint64_t step)
{
    if (step > site->step)
        begin_step(sites, site, step);
    holder_amount_add(holder_table_change(&sites->table, &site->holder), amount);
}

void sites_remove(struct sites *sites, struct live_site *site, struct holder_amount amount)
{
    holder_amount_remove(holder_table_change(&sites->table, &site->holder), amount);
    sites->frees++;
}

/* Copies. */

static struct site_share share_of(const struct sites *sites, const struct live_site *site,
                                  struct holder_amount amount)
{
    const struct site_name *library = site->names[ROLE_LIBRARY];
    /* A cache grows whenever sizes vary. */
    bool may_leak = !site->is_meant_to_grow && !(library && library->basis >= BASIS_RESERVED);
    struct site_share share = {.amount = amount, .is_tensors = site->kind == SITE_TENSORS};
    for (int role = 0; role <= ROLE_LIBRARY; role++)
        share.names[role] = site->names[role];
    if (may_leak)
        share.growth = trend_growth_at(&site->trend, sites->step);
    return share;
}

struct site_shares sites_copy(struct sites *sites, struct site_query query)
{
    struct site_shares shares = {.small_bytes = query.small_bytes};
    struct holder_table *table = &sites->table;
    holder_table_prune(table);
    shares.of = table->listed ? malloc(table->listed_count * sizeof *shares.of) : NULL;
    for (struct holder *holder = table->listed; shares.of && holder; holder = holder->next_listed) {
        const struct live_site *site = (const struct live_site *)holder;
        struct holder_amount amount = query.at_peak ? holder_at_peak(table, holder) : holder->now;
        if (holder_amount_is_empty(amount) ||
            (query.sees_tensors && site->kind == SITE_TENSOR_CACHE))
            continue;
        shares.of[shares.count++] = share_of(sites, site, amount);
        shares.samples += amount.samples;
    }
    return shares;
}

void sites_name_asker(struct sites *sites, enum site_kind kind, const struct call_site *call,
                      struct snapshot *snapshot)
{
    const struct live_site *site = sites_find(sites, kind, call);
    if (site && site->names[ROLE_LINE])
        snapshot_add(snapshot, ROLE_ASKING_LINE,
                     (struct holder_row){.name = site->names[ROLE_LINE]->text});
    if (site && site->names[ROLE_LIBRARY])
        snapshot_add(snapshot, ROLE_ASKING_LIBRARY,
                     (struct holder_row){.name = site->names[ROLE_LIBRARY]->text});
}
