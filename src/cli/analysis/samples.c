#include "cli/analysis/samples.h"

#include "base/size.h"
#include "cli/analysis/account.h"
#include "cli/common/host.h"

/* Each row gets a stack of its own, so that the tables and the page can treat it as any holder. */
static void add_site(struct account *account, const struct event *site)
{
    struct samples *samples = &account->samples;
    uint32_t stack =
        stacks_make_up(account->stacks, site->name, site->library, site->basis >= BASIS_RESERVED);
    *HOST_APPEND(samples->next.of, samples->next.count) =
        (struct holding){stack, {size_max(site->blocks, 1), site->size}};
    samples->next_rate += site->rate;
    if (site->name && site->growth > samples->next_growing.growth)
        samples->next_growing = (struct holder_row){stacks_keep_name(account->stacks, site->name),
                                                    site->size, site->growth, .steps = site->steps};
}

static void change_bands(struct account *account, const struct holdings *holdings, bool adds)
{
    for (size_t i = 0; account->detail && i < holdings->count; i++) {
        uint64_t bytes = holdings->of[i].blocks.bytes;
        bands_change(&account->detail->bands,
                     stack_line(stacks_find(account->stacks, holdings->of[i].stack)), BAND_OTHER,
                     adds ? bytes : -bytes);
    }
}

void samples_apply_sites(struct account *account, uint64_t t)
{
    struct samples *samples = &account->samples;
    if (account->detail)
        bands_advance(&account->detail->bands, t);
    change_bands(account, &samples->present, false);
    if (account->detail)
        bands_set_cached(&account->detail->bands,
                         tensor_totals_cached(account->tensors.next.tensors));
    change_bands(account, &samples->next, true);
    holders_replace(&account->holders, &samples->present, &samples->next);
    free(samples->present.of);
    samples->present = samples->next;
    samples->next = (struct holdings){0};
    samples->growing = samples->next_growing;
    samples->next_growing = (struct holder_row){0};
    samples->rate = samples->next_rate;
    samples->next_rate = 0;
}

static void raise_to(struct peak *peak, uint64_t bytes, uint64_t t)
{
    if (bytes > peak->bytes)
        *peak = (struct peak){bytes, t};
}

static void note_level(struct account *account, uint64_t t, uint64_t live, uint64_t held)
{
    account->live = live;
    account->held = size_max(held, live);
    account_note_levels(account, t);
}

static void add_levels(struct account *account, const struct event *levels)
{
    note_level(account, levels->t, levels->most_live, levels->held);
    note_level(account, levels->t, levels->live, levels->held);
    if (account->detail)
        bands_set_spare(&account->detail->bands, account->held - account->live);
    samples_apply_sites(account, levels->t);
    raise_to(&account->peak_live, levels->peak_live, levels->t);
    raise_to(&account->peak_held, levels->peak_held, levels->t);
    raise_to(&account->unseen,
             size_left(levels->used,
                       size_left(levels->held, account_off_card(account)) + levels->retained),
             levels->t);
    account->card_sampled |= levels->used > 0;
    account->samples.used = levels->used;
    account->samples.retained = levels->retained;
    account->left_live.bytes = levels->live;
}

static void add_counts(struct account *account, const struct event *counts)
{
    account->allocations = counts->allocations;
    account->frees = counts->frees;
    account->hits = counts->hits;
    account->pooled = counts->pooled;
    account->retries = counts->retries;
    account->left_live.count = size_left(counts->allocations, counts->frees);
    account->tensors.failures = counts->tensor_failures;
    failures_settle(&account->failures, counts->failures, counts->failing);
}

void samples_add(struct account *account, const struct event *event)
{
    if (event->type == EVENT_SITE)
        add_site(account, event);
    else if (event->type == EVENT_LEVELS)
        add_levels(account, event);
    else
        add_counts(account, event);
}

void samples_clear(struct samples *samples)
{
    free(samples->next.of);
    free(samples->present.of);
}
