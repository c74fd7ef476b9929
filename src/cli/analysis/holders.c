#include "cli/analysis/holders.h"

#include "base/hash.h"
#include "base/size.h"
#include "cli/common/host.h"

const char *const holders_moment_words[] = {"peak", "failure", "exit"};

enum {
    MOST_VERSIONS = 2 * HOLDERS_MOST_FAILURES
};

/* A peak or a failure touches no site. Each notes what it had then when it next changes. */
struct site {
    uint64_t stack;
    struct tally live;
    struct tally allocated;
    struct tally at_peak;
    uint64_t last_change;
    struct version {
        uint64_t since;
        struct tally live;
    } *versions; /* those that a failure saw, oldest first */
    size_t version_count;
    UT_hash_handle hh;
};

/* What a site had after so many changes. */
typedef struct tally measure(const struct site *site, uint64_t changes);

static struct tally at_failure_or_exit(const struct site *site, uint64_t changes)
{
    if (site->last_change <= changes)
        return site->live;
    for (size_t i = site->version_count; i-- > 0;)
        if (site->versions[i].since <= changes)
            return site->versions[i].live;
    return (struct tally){0};
}

static struct tally at_peak(const struct site *site, uint64_t changes)
{
    return site->last_change <= changes ? site->live : site->at_peak;
}

static struct tally ever(const struct site *site, uint64_t changes)
{
    return site->allocated;
}

static struct site *site_for(struct holders *holders, uint64_t stack)
{
    struct site *site;
    HASH_FIND(hh, holders->sites, &stack, sizeof stack, site);
    if (site)
        return site;
    site = HOST_NEW(struct site);
    site->stack = stack;
    HOST_HASH_ADD(holders->sites, stack, site);
    return site;
}

/* Leaves those that a kept failure saw, which are half of MOST_VERSIONS at most. */
static void drop_unseen_versions(const struct holders *holders, struct site *site)
{
    size_t kept = 0;
    size_t moment = 0;
    for (size_t i = 0; i < site->version_count; i++) {
        uint64_t until =
            i + 1 < site->version_count ? site->versions[i + 1].since : site->last_change;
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
    if (site->last_change == 0 || holders->moment_count == 0 ||
        holders->moments[holders->moment_count - 1].changes < site->last_change)
        return;
    if (site->version_count == MOST_VERSIONS)
        drop_unseen_versions(holders, site);
    *HOST_APPEND(site->versions, site->version_count) =
        (struct version){site->last_change, site->live};
}

static struct site *site_to_change(struct holders *holders, uint64_t stack)
{
    struct site *site = site_for(holders, stack);
    site->at_peak = at_peak(site, holders->changes_at_peak);
    keep_version_if_seen(holders, site);
    site->last_change = ++holders->changes;
    return site;
}

void holders_mark_peak(struct holders *holders, uint64_t t)
{
    holders->peak_t = t;
    holders->changes_at_peak = holders->changes;
}

void holders_replace(struct holders *holders, const struct holdings *before,
                     const struct holdings *now)
{
    for (size_t i = 0; i < before->count; i++)
        site_to_change(holders, before->of[i].stack)->live = (struct tally){0};
    for (size_t i = 0; i < now->count; i++) {
        struct site *site = site_to_change(holders, now->of[i].stack);
        tally_add(&site->live, now->of[i].blocks);
        if (site->live.bytes > site->allocated.bytes)
            site->allocated = site->live;
    }
}

bool holders_add(struct holders *holders, const struct event *event)
{
    struct site *site = site_to_change(holders, event->stack);
    if (!event_is_allocation(event)) {
        site->live.count--;
        site->live.bytes -= event->size;
        holders->bytes -= event->size;
        return false;
    }
    tally_count(&site->live, event->size);
    tally_count(&site->allocated, event->size);
    if ((holders->bytes += event->size) <= holders->peak_bytes)
        return false;
    holders->peak_bytes = holders->bytes;
    holders_mark_peak(holders, event->t);
    return true;
}

void holders_forget_tensor_cache(struct holders *holders, const struct stacks *stacks)
{
    for (struct site *site = holders->sites; site; site = site->hh.next) {
        const struct module_file *caller = stacks_caller(stacks, (uint32_t)site->stack);
        if (!caller || !caller->is_tensor_allocator)
            continue;
        holders->bytes -= site->live.bytes;
        site->live = site->allocated = site->at_peak = (struct tally){0};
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

static struct holdings gather(const struct holders *holders, measure *blocks_of, uint64_t changes)
{
    struct holdings holdings = {0};
    for (const struct site *site = holders->sites; site; site = site->hh.next) {
        struct tally blocks = blocks_of(site, changes);
        if (blocks.count > 0)
            *HOST_APPEND(holdings.of, holdings.count) =
                (struct holding){(uint32_t)site->stack, blocks};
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
    if (!last || last->changes != holders->changes || (is_new && last->oom.size != oom->size)) {
        if (last && holders->moment_count == HOLDERS_MOST_FAILURES)
            leave_out_oldest(holders, failures);
        last = HOST_APPEND(holders->moments, holders->moment_count);
        *last = (struct moment){AT_FAILURE, .changes = holders->changes};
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
        (struct moment){AT_PEAK, holders->peak_t, .changes = holders->changes_at_peak};
    *HOST_APPEND(holders->moments, holders->moment_count) =
        (struct moment){AT_EXIT, end_t, .changes = holders->changes};
    holders->allocated = gather(holders, ever, holders->changes);
}

struct holdings holders_at(const struct holders *holders, const struct moment *moment)
{
    return gather(holders, moment->kind == AT_PEAK ? at_peak : at_failure_or_exit, moment->changes);
}

void holders_clear(struct holders *holders)
{
    struct site *site;
    HASH_DRAIN (holders->sites, site)
        free(site->versions);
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
