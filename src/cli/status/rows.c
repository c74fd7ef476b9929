#include "cli/status/rows.h"

#include <sys/stat.h>

#include "base/shared_folder.h"
#include "cli/analysis/holders.h"
#include "cli/analysis/shortage.h"
#include "cli/common/host.h"

static struct holder_row largest_line_of(const struct account *account)
{
    struct ranking ranking =
        holdings_rank(&account->samples.present, account->stacks, LINES_BY_BYTES);
    struct holder_row largest = {0};
    for (size_t i = 0; i < ranking.count && !largest.name; i++)
        if (stacks_find(account->stacks, ranking.rows[i].stack).blamed)
            largest = ranking.rows[i].holder;
    free(ranking.rows);
    const struct holder_row *growing = &account->samples.growing;
    if (largest.name && growing->name && strcmp(largest.name, growing->name) == 0)
        largest.growth = growing->growth;
    return largest;
}

/* It is the step's peak that will meet the end of the room, and not what is in use just now. */
static uint64_t seconds_to_full(const struct status_row *row)
{
    const struct account *account = row->account;
    uint64_t room = account->held +
                    size_left(account->capacity, size_max(account->samples.used, account->held));
    uint64_t left = size_left(size_min(room, row->limit), row->peak);
    return account->samples.rate ? size_max(left / account->samples.rate, 1) : 0;
}

static struct status_row row_of(const struct status *status, const struct account *account)
{
    const struct tensor_account *tensors = &account->tensors;
    uint64_t cached = tensor_totals_cached(tensors->next.tensors);
    uint64_t in_use = size_left(account->live, cached);
    struct status_row row = {
        account,
        account->process->origin,
        status->name + strlen(SHARED_STATUS_PREFIX),
        in_use,
        cached,
        account->held - account->live,
        size_max(tensors_are_seen(tensors) ? tensors->peak_in_use : account->peak_live.bytes,
                 in_use),
        shortage_policy_of(account).limit,
        .largest = largest_line_of(account)};
    row.seconds_to_full = seconds_to_full(&row);
    return row;
}

bool rows_is_on_card(const struct status_row *row, const struct status_card *card)
{
    const char *uuid = row->account->uuid;
    return uuid && card->first->uuid ? strcmp(uuid, card->first->uuid) == 0
                                     : row->account == card->first;
}

/* Each process has asked the driver at a time of its own, and the newest answer counts. */
static void add_to_card(struct status_rows *rows, const struct status_row *row)
{
    size_t found = 0;
    while (found < rows->card_count && !rows_is_on_card(row, &rows->cards[found]))
        found++;
    if (found == rows->card_count)
        *HOST_APPEND(rows->cards, rows->card_count) = (struct status_card){.first = row->account};
    struct status_card *card = &rows->cards[found];
    uint64_t sampled_at = process_last_seen(row->account->process);
    card->held += size_left(row->account->held, account_off_card(row->account)) +
                  row->account->samples.retained;
    if (row->account->samples.used > 0 &&
        row->account->process->age <= STATUSES_MOST_SECONDS_APART &&
        sampled_at >= card->sampled_at) {
        card->used = row->account->samples.used;
        card->sampled_at = sampled_at;
    }
}

struct status_rows rows_of(const struct statuses *statuses)
{
    struct stat folder;
    struct status_rows rows = {.file_system =
                                   fstat(statuses->folder, &folder) == 0 ? folder.st_dev : 0};
    for (size_t status_number = 0; status_number < statuses->count; status_number++) {
        const struct status *status = &statuses->of[status_number];
        for (size_t i = 0; i < status->job.account_count; i++) {
            if (status->job.accounts[i]->is_pinned)
                continue;
            struct status_row row = row_of(status, status->job.accounts[i]);
            *HOST_APPEND(rows.of, rows.count) = row;
            add_to_card(&rows, &row);
        }
    }
    return rows;
}

void rows_clear(struct status_rows *rows)
{
    free(rows->of);
    free(rows->cards);
}
