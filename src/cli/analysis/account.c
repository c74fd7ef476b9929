#include "cli/analysis/account.h"

#include "base/clock.h"
#include "cli/common/host.h"
#include "pool/segment.h"

/* An allocation and a free on the bare driver at its fastest; see docs/benchmarks.md. */
#define FASTEST_BARE_PAIR (70 * MICROSECOND)

/* A handle's duration is that of cuMemCreate alone. Mapping it takes twice as long again. */
#define MAPPED_OVER_CREATED 3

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
    bool can_hit = pooled || event->source == SOURCE_STREAM_POOL;
    bool hit = can_hit && event->reused;
    account->allocations++;
    account->pooled += can_hit;
    account->hits += hit;
    account->large_hits += hit && pooled && event->size > SMALL_REQUEST_MAX;
    account->stream_ordered_hits += hit && !pooled;
    if (!can_hit)
        tally_count(&account->unpooled[event->kind], event->size);
    account->unhooked += event->source == SOURCE_CUPTI;
    tally_count(&account->kinds[event->kind], event->size);
    tally_count(&bin->requests, event->size);
    bin->pooled += can_hit;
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
    if (!pooled || event->kind != KIND_MAPPED) /* whose frees never wait */
        *(pooled ? &account->free_time : &account->unpooled_time) += event->duration;
}

static void add_segment(struct account *account, const struct event *event)
{
    tally_count(&account->segments, event->size);
    account->held += event->size;
    account->page_tails += segment_page_tail(event->size);
    account->driver_time += event->duration;
    uint64_t cost = event->duration * (event->kind == KIND_MAPPED ? MAPPED_OVER_CREATED : 1);
    if (cost && (!account->cheapest_segment || cost < account->cheapest_segment))
        account->cheapest_segment = cost;
}

static void add_copy(struct account *account, const struct event *event)
{
    struct copies *copies = &account->copies[event->direction][event->host_memory];
    tally_add(&copies->all, (struct tally){event_copies(event), event->size});
    copies->timed_bytes += event->duration ? event->size : 0;
    copies->time += event->duration;
    if (event->staged) {
        tally_add(&copies->staged, (struct tally){1, event->size});
        copies->staged_time += event->duration;
    }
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

static void note_band(struct account *account, const struct event *event, enum band_kind kind)
{
    struct bands *bands = &account->detail->bands;
    bands_advance(bands, event->t);
    bands_set_spare(bands, size_left(account->held, account->live));
    if (event->type != EVENT_SEGMENT_ALLOC && event->type != EVENT_SEGMENT_FREE)
        bands_change(bands, stack_line(stacks_find(account->stacks, event->stack)), kind,
                     event_is_allocation(event) ? event->size : -event->size);
}

/* For an allocation or a free of any kind, once it has been counted. */
static void note_holder(struct account *account, const struct event *event, struct pairing *pairing)
{
    bool is_tensor = event_is_of_a_tensor(event);
    bool is_block = event->type == EVENT_ALLOC || event->type == EVENT_FREE;
    if (is_tensor && !account->tensors.has_each)
        holders_forget_tensor_cache(&account->holders, account->stacks);
    account->tensors.has_each |= is_tensor;
    bool counts =
        is_tensor || (is_block && !(pairing->is_tensor_cache && account->tensors.has_each));
    bool is_peak = counts && holders_add(&account->holders, event);
    if (!account->detail)
        return;
    detail_add(account->detail, event, pairing);
    if (is_peak)
        detail_mark(account->detail, AT_PEAK);
    enum band_kind of_block = pairing->is_tensor_cache ? BAND_TENSOR_CACHE : BAND_OTHER;
    note_band(account, event, is_tensor ? BAND_TENSORS : of_block);
}

static void note_levels(struct account *account, uint64_t t)
{
    raise_peak(&account->peak_live, account->live, t);
    raise_peak(&account->peak_held, account->held, t);
    account_note_levels(account, t);
}

static void add_tensor_totals(struct account *account, const struct event *totals)
{
    static const char name[] = "PyTorch's tensors";
    if (account->is_summary)
        return;
    failures_note_progress(&account->failures, totals->t,
                           (struct tally){totals->count, totals->size});
    if (!account->detail || account->tensors.has_each || totals->in_blocks)
        return;
    struct bands *bands = &account->detail->bands;
    bands_advance(bands, totals->t);
    bands_change(bands, name, BAND_TENSORS, totals->most - bands->in_tensors);
    bands_change(bands, name, BAND_TENSORS, totals->allocated - bands->in_tensors);
}

static void add_peak(struct account *account, const struct event *peak)
{
    if (!account->is_summary)
        return;
    uint64_t t = size_left(peak->t, peak->age);
    samples_apply_sites(account, t);
    holders_mark_peak(&account->holders, t);
}

static void add_failure(struct account *account, const struct event *event)
{
    struct event *oom = &(struct event){0};
    *oom = *event;
    if (oom->provisional) {
        account->failures.marks_first_tries = true;
        tensors_take_snapshot(&account->tensors);
        return;
    }
    if (account->is_summary) {
        const struct snapshot *named = &account->tensors.next;
        samples_apply_sites(account, oom->t);
        oom->stack = stacks_make_up(account->stacks, snapshot_name(named, ROLE_ASKING_LINE),
                                    snapshot_name(named, ROLE_ASKING_LIBRARY), false);
    }
    bool is_new = failures_note(
        &account->failures, (struct failure){*oom, account->live_blocks, account->page_tails,
                                             .snapshot = tensors_take_snapshot(&account->tensors)});
    account->tensors.failures += oom->type == EVENT_TENSOR_OOM;
    holders_note_failure(&account->holders, oom, &account->failures, is_new);
    if (!account->detail)
        return;
    series_note_levels(&account->detail->levels, oom->t, account->live, account->held, is_new);
    detail_mark(account->detail, AT_FAILURE);
}

static const char *keep_if_any(struct account *account, const char *text)
{
    return text ? stacks_keep_name(account->stacks, text) : NULL;
}

/* It is of the failure just before it. */
static void add_inspection(struct account *account, const struct event *event)
{
    if (account->failures.open_count == 0)
        return;
    struct inspection *found = &account->failures.open[account->failures.open_count - 1].inspection;
    if (event->type == EVENT_ROLES) {
        *found =
            (struct inspection){true, .roles = {event->weights, event->gradients, event->optimizer,
                                                event->activations, event->kv_cache, event->other}};
        return;
    }
    found->is_unfinished = event->unfinished;
    found->needed = event->needed;
    found->fitting_batch = event->fitting_batch;
    found->cause = keep_if_any(account, event->verdict);
    found->why = keep_if_any(account, event->why);
    found->remedy = keep_if_any(account, event->remedy);
}

void account_add(struct account *account, const struct event *event, struct pairing *pairing)
{
    /* A summary has no single calls, and they would not add up with its samples. */
    if (account->is_summary && (event_is_of_a_tensor(event) ||
                                (event->type >= EVENT_ALLOC && event->type <= EVENT_SEGMENT_FREE)))
        return;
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
        account->page_tails -= segment_page_tail(event->size);
        account->driver_time += event->duration;
        break;
    case EVENT_RETRY:
        account->retries++;
        return;
    case EVENT_OOM:
    case EVENT_TENSOR_OOM:
        add_failure(account, event);
        return;
    case EVENT_ROLES:
    case EVENT_FINDING:
        add_inspection(account, event);
        return;
    case EVENT_TENSOR_ALLOC:
    case EVENT_TENSOR_FREE:
        note_holder(account, event, pairing);
        return;
    case EVENT_TENSORS:
        add_tensor_totals(account, event);
        tensors_add(&account->tensors, event, account->stacks);
        return;
    case EVENT_PEAK:
        add_peak(account, event);
        tensors_add(&account->tensors, event, account->stacks);
        return;
    case EVENT_HOLDER:
        tensors_add(&account->tensors, event, account->stacks);
        return;
    case EVENT_SITE:
    case EVENT_LEVELS:
    case EVENT_COUNTS:
        if (account->is_summary)
            samples_add(account, event);
        return;
    case EVENT_COPY:
        add_copy(account, event);
        return;
    case EVENT_EXPORT:
        account->exports++;
        return;
    case EVENT_SPILL:
        account->spill = *event;
        if (account->detail)
            series_note_levels(&account->detail->spilled, event->t, event->size, event->size,
                               false);
        return;
    case EVENT_CARD:
        account->card_sampled = true;
        raise_peak(&account->unseen, size_left(event->used, event->seen), event->t);
        return;
    default:
        return;
    }
    note_holder(account, event, pairing);
    note_levels(account, event->t);
}

void account_add_left_live(struct account *account, const struct event *allocation,
                           const struct pairing *pairing)
{
    if (account->is_summary)
        return;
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
    account->levels.end = end_t;
    holders_finish(&account->holders, end_t);
    if (account->detail)
        detail_finish(account->detail, end_t, account->tensors.has_each);
}

void account_free(struct account *account)
{
    if (!account)
        return;
    free(account->levels.points);
    holders_clear(&account->holders);
    samples_clear(&account->samples);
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
    uint64_t hits = size_min(account->hits - account->stream_ordered_hits,
                             account->large_hits + account->frees);
    /* The driver's pool would itself have had the memory, unless a synchronise came in between. */
    return (struct saving){size_min(pair, FASTEST_BARE_PAIR) * account->large_hits,
                           pair * hits + FASTEST_BARE_PAIR * account->stream_ordered_hits};
}
