#include "cli/analysis/account.h"

#include "base/clock.h"
#include "cli/common/host.h"
#include "pool/segment.h"

/* An allocation and a free on the bare driver at its fastest; see docs/benchmarks.md. */
#define FASTEST_BARE_PAIR (75 * MICROSECOND)

uint64_t account_bin_bound(size_t bin)
{
    return bin + 1 < ACCOUNT_BINS ? KIB << 2 * bin : UINT64_MAX;
}

static bool raise_peak(struct peak *peak, uint64_t bytes, uint64_t t)
{
    bool is_higher = bytes > peak->bytes;
    if (is_higher)
        *peak = (struct peak){bytes, t};
    return is_higher;
}

static void add_alloc(struct account *account, const struct event *event, bool pooled)
{
    struct bin *bin = account->bins;
    while (event->size > account_bin_bound((size_t)(bin - account->bins)))
        bin++;
    bool hit = pooled && event->reused;
    account->allocations++;
    account->pooled += pooled;
    account->hits += hit;
    account->large_hits += hit && event->size > SMALL_REQUEST_MAX;
    account->unhooked += event->source == SOURCE_CUPTI;
    tally_count(&account->kinds[event->kind], event->size);
    tally_count(&bin->requests, event->size);
    bin->pooled += pooled;
    bin->hits += hit;
    account->live += event->size;
    account->live_blocks += pooled;
    account->held += pooled ? 0 : event->size;
    account->unpooled_time += pooled ? 0 : event->duration;
    failures_note_progress(&account->failures, event->t, (struct tally){1, event->size});
}

static void add_free(struct account *account, const struct event *event, bool pooled)
{
    account->frees += event->source != SOURCE_TEARDOWN;
    account->live -= event->size;
    account->live_blocks -= pooled;
    account->held -= pooled ? 0 : event->size;
    *(pooled ? &account->free_time : &account->unpooled_time) += event->duration;
}

/* Small segments share their pages. */
static uint64_t page_tail(const struct event *segment)
{
    uint64_t size = segment->size;
    return size > SMALL_REQUEST_MAX ? size_round_up(size, DRIVER_PAGE) - size : 0;
}

static void add_segment(struct account *account, const struct event *event)
{
    tally_count(&account->segments, event->size);
    account->held += event->size;
    account->page_tails += page_tail(event);
    account->driver_time += event->duration;
    if (event->duration &&
        (!account->cheapest_segment || event->duration < account->cheapest_segment))
        account->cheapest_segment = event->duration;
}

static void add_copy(struct account *account, const struct event *event)
{
    struct copies *copies = &account->copies[event->direction][event->host_memory];
    tally_add(&copies->all, (struct tally){event_copies(event), event->size});
    copies->timed_bytes += event->duration ? event->size : 0;
    copies->time += event->duration;
    if (event->direction == DIRECTION_TO_DEVICE)
        failures_note_progress(&account->failures, event->t,
                               (struct tally){event_copies(event), 0});
    if (account->detail)
        series_note_copy(&account->detail->copies, event);
}

static void replace(char **text, const char *with)
{
    free(*text);
    *text = host_copy(with);
}

/* For an event that has a pairing, once it has been counted. */
static void note_levels(struct account *account, const struct event *event, struct pairing *pairing)
{
    if (event->type == EVENT_ALLOC || event->type == EVENT_FREE)
        holders_add(&account->holders, event);
    bool is_peak = raise_peak(&account->peak_live, account->live, event->t);
    raise_peak(&account->peak_held, account->held, event->t);
    timeline_note(&account->timeline, event->t, account->live, account->held);
    if (is_peak)
        holders_note_peak(&account->holders);
    if (!account->detail)
        return;
    detail_add(account->detail, event, pairing);
    series_note_levels(&account->detail->levels, event->t, account->live, account->held, false);
    if (is_peak)
        detail_mark(account->detail, AT_PEAK);
}

static void add_failure(struct account *account, const struct event *oom)
{
    failures_note(&account->failures, oom,
                  (struct paging){account->live_blocks * DRIVER_PAGE, account->page_tails});
    holders_note_failure(&account->holders, oom, &account->failures);
    if (!account->detail)
        return;
    series_note_levels(&account->detail->levels, oom->t, account->live, account->held, true);
    detail_mark(account->detail, AT_FAILURE);
}

void account_add(struct account *account, const struct event *event, struct pairing *pairing)
{
    switch (event->type) {
    case EVENT_DEVICE:
        replace(&account->name, event->name);
        replace(&account->uuid, event->uuid);
        account->capacity = event->size;
        return;
    case EVENT_ALLOC:
        add_alloc(account, event, pairing->is_pooled);
        break;
    case EVENT_FREE:
        add_free(account, event, pairing->is_pooled);
        break;
    case EVENT_SEGMENT_ALLOC:
        add_segment(account, event);
        break;
    case EVENT_SEGMENT_FREE:
        account->held -= event->size;
        account->page_tails -= page_tail(event);
        account->driver_time += event->duration;
        break;
    case EVENT_RETRY:
        account->retries++;
        return;
    case EVENT_OOM:
        add_failure(account, event);
        return;
    case EVENT_COPY:
        add_copy(account, event);
        return;
    case EVENT_CARD:
        account->card_sampled = true;
        raise_peak(&account->unseen, size_left(event->used, event->seen), event->t);
        return;
    default:
        return;
    }
    note_levels(account, event, pairing);
}

void account_add_left_live(struct account *account, const struct event *allocation,
                           const struct pairing *pairing)
{
    if (account->detail)
        detail_add_left_live(account->detail, allocation, pairing);
    if (allocation->type != EVENT_ALLOC)
        return;
    struct event block = *allocation;
    tally_count(&account->left_live, block.size);
    for (size_t i = 0; i < ACCOUNT_LARGEST_KEPT; i++) {
        struct event kept = account->largest_left[i];
        if (block.size > kept.size) {
            account->largest_left[i] = block;
            block = kept;
        }
    }
}

void account_finish(struct account *account, uint64_t end_t)
{
    timeline_note(&account->timeline, end_t, account->live, account->held);
    holders_finish(&account->holders, account->peak_live.t, end_t);
    if (account->detail)
        detail_finish(account->detail);
}

void account_free(struct account *account)
{
    if (!account)
        return;
    holders_clear(&account->holders);
    detail_free(account->detail);
    free(account->name);
    free(account->uuid);
    free(account);
}

/*
 * A pool's segments are mostly memory that the process has not had before, which costs the driver
 * several times as much as the memory that it would have handed out again. So even the cheapest
 * gives a high figure. A free's own time is no guide, as it includes a wait for the device.
 */
struct saving account_saving(const struct account *account)
{
    uint64_t pair = 2 * account->cheapest_segment;
    /* A small block that takes no freed one's place is packed by the driver just as cheaply. */
    uint64_t hits = size_min(account->hits, account->large_hits + account->frees);
    return (struct saving){size_min(pair, FASTEST_BARE_PAIR) * account->large_hits, pair * hits};
}
