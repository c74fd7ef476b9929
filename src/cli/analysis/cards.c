#include "cli/analysis/cards.h"

#include "base/size.h"
#include "cli/analysis/process.h"
#include "cli/common/host.h"

static bool is_on(const struct card *card, const struct account *account)
{
    const struct account *known = card->first;
    if (known->uuid && account->uuid)
        return strcmp(known->uuid, account->uuid) == 0;
    return known->device == account->device &&
           strcmp(known->process->origin->host, account->process->origin->host) == 0;
}

void cards_add(struct card **cards, size_t *count, const struct account *account)
{
    size_t found = 0;
    while (found < *count && !is_on(&(*cards)[found], account))
        found++;
    if (found == *count)
        *HOST_APPEND(*cards, *count) = (struct card){.first = account};
    struct card *card = &(*cards)[found];
    *HOST_APPEND(card->accounts, card->processes) = account;
    card->allocations += account->allocations;
}

/* One whose log has no end may have run on for any time. */
static bool was_running(const struct process *process, uint64_t time)
{
    return process->origin->wall_time <= time &&
           (!process->ended || time <= process_last_seen(process));
}

static void add_up_at(struct card *card, uint64_t time)
{
    size_t running = 0;
    uint64_t live = 0;
    uint64_t held = 0;
    for (size_t i = 0; i < card->processes; i++) {
        const struct account *account = card->accounts[i];
        if (!was_running(account->process, time))
            continue;
        running++;
        live += account->peak_live.bytes;
        held += account->peak_held.bytes;
    }
    card->most_at_once = size_max(card->most_at_once, running);
    card->sum_of_peaks_live = size_max(card->sum_of_peaks_live, live);
    card->sum_of_peaks_held = size_max(card->sum_of_peaks_held, held);
}

void cards_finish(struct card *cards, size_t count)
{
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < cards[i].processes; j++)
            add_up_at(&cards[i], cards[i].accounts[j]->process->origin->wall_time);
}

void cards_free(struct card *cards, size_t count)
{
    for (size_t i = 0; i < count; i++)
        free((void *)cards[i].accounts);
    free(cards);
}
