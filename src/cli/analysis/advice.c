#include "cli/analysis/advice.h"

#include "base/clock.h"
#include "cli/analysis/caching.h"
#include "cli/common/host.h"
#include "cli/common/words.h"
#include "pool/segment.h"
#include "pool/usage.h"

/* Each gives its text, or NULL where the account does not call for it. */
typedef char *rule(const struct account *account);

/* Less than this is not worth a change of settings, whatever share of a short run it is. */
#define LEAST_TIME_WORTH_SAVING (20 * MILLISECOND)

static bool takes_percent(const struct account *account, uint64_t time, unsigned percent)
{
    return time >= LEAST_TIME_WORTH_SAVING && time >= account->process->duration / 100 * percent;
}

static const char *cache_in(const struct account *account)
{
    return caching_framework(account, account->process->origin->stacks);
}

/* Whether each is above 0 for the account's device, so that there is sense in lowering it. */
struct lowerable {
    bool initial;
    bool max_cached;
    bool max_stranded;
};

static bool is_above_0(const struct device_amounts *amounts, const struct account *account)
{
    return settings_bytes(amounts->of[account->device], GIB, SIZE_UNLIMITED) > 0;
}

static struct lowerable lowerable_for(const struct account *account)
{
    static struct settings settings;
    origin_settings(account->process->origin, &settings);
    if (settings.mode != MODE_POOL)
        return (struct lowerable){0};
    return (struct lowerable){is_above_0(&settings.initial, account),
                              is_above_0(&settings.max_cached, account),
                              is_above_0(&settings.max_stranded, account)};
}

static const char *remedy_for_stranding(const struct account *account)
{
    struct lowerable can = lowerable_for(account);
    if (can.initial)
        return can.max_stranded ? "GPUPOOL_MAX_STRANDED=0, and no GPUPOOL_INITIAL"
                                : "a smaller GPUPOOL_INITIAL";
    return can.max_stranded ? "GPUPOOL_MAX_STRANDED=0" : "GPUPOOL_MODE=observe";
}

/* An older log does not tell the pool's stranding from the driver's rounding, but has bounds. */
static char *on_stranding(const struct account *account, const struct failure *failure)
{
    const struct event *oom = &failure->oom;
    bool is_known = oom->avoidable != EVENT_NOT_KNOWN;
    uint64_t least =
        is_known ? oom->avoidable : size_left(oom->stranded, failure->paging.most_stranded);
    uint64_t pages = size_round_up(oom->size, DRIVER_PAGE);
    uint64_t available = oom->used ? size_left(account->capacity, oom->used) : 0;
    if (usage_stranding_explains(pages, available, least))
        return host_format(
            "%s%s was stranded by the pool, which could explain the failure. Try %s.",
            is_known || least == oom->stranded ? "" : "at least ", SIZE_TEXT(least),
            remedy_for_stranding(account));
    if (is_known || !usage_stranding_explains(pages, available, oom->stranded))
        return NULL;
    return host_format("the program had %s live and asked for %s more. This log is too old to tell "
                       "whether the %s stranded was more than the driver's own rounding.",
                       SIZE_TEXT(oom->live), SIZE_TEXT(oom->size), SIZE_TEXT(oom->stranded));
}

static char *on_full_card(const struct account *account, const struct failure *failure)
{
    const struct event *oom = &failure->oom;
    uint64_t ours = oom->held + failure->paging.beyond_held;
    uint64_t unseen = size_left(oom->used, ours);
    bool fits_alone = size_round_up(oom->size, DRIVER_PAGE) <= size_left(account->capacity, ours);
    if (fits_alone && unseen > 0 && unseen >= account->capacity / 10)
        return host_format("%s of the card went to other processes, contexts or modules, and "
                           "without that the request would have fitted. Look in nvidia-smi; "
                           "GPUPOOL_LIMIT shares a card out.",
                           SIZE_TEXT(unseen));
    if (fits_alone && !oom->used)
        return host_format("the program had %s live and asked for %s more. The log does not say "
                           "what else was on the card.",
                           SIZE_TEXT(oom->live), SIZE_TEXT(oom->size));
    if (cache_in(account))
        return host_format("the program had taken %s and asked for %s more. gpupool cannot see "
                           "how much of that lay unused in %s's cache, so it cannot tell real "
                           "need from fragmentation there.",
                           SIZE_TEXT(oom->live), SIZE_TEXT(oom->size), cache_in(account));
    uint64_t rounding = failure->paging.beyond_held + size_left(oom->stranded, oom->avoidable);
    OWNED char *aside =
        rounding < oom->size || rounding < oom->live / 100
            ? host_copy("")
            : host_format(
                  " Another %s was lost in the driver's 2 MiB pages, as it would be without "
                  "gpupool; fewer and larger allocations lose less.",
                  SIZE_TEXT(rounding));
    return host_format("the program had %s live and asked for %s more, so no setting will help. It "
                       "needs smaller batches, or to free earlier.%s",
                       SIZE_TEXT(oom->live), SIZE_TEXT(oom->size), aside);
}

static char *failure(const struct account *account)
{
    if (account->failures.open_count == 0)
        return NULL;
    const struct failure *last = &account->failures.open[account->failures.open_count - 1];
    const struct event *oom = &last->oom;
    if (account->is_pinned)
        return host_format("the host could not pin %s more. Pin less at once, or leave the host "
                           "more memory.",
                           SIZE_TEXT(oom->size));
    if (account->capacity && oom->size > account->capacity)
        return host_format("the request of %s is larger than the card. Check how its size was "
                           "worked out.",
                           SIZE_TEXT(oom->size));
    if (oom->cause == CAUSE_LIMIT &&
        (!account->capacity || oom->size <= size_left(account->capacity, oom->held)))
        return host_copy("the limit refused, not the card. This log cannot show what limit would "
                         "be enough. To find one, log a whole run with no limit, and give that "
                         "log to gpupool replay.");
    char *text = on_stranding(account, last);
    return text ? text : on_full_card(account, last);
}

static char *growth(const struct account *account)
{
    double rate = timeline_steady_growth(&account->timeline);
    size_t bytes = rate < 0x1p63 ? (size_t)rate : SIZE_MAX;
    if (rate == 0)
        return NULL;
    if (!cache_in(account))
        return host_format("live memory kept growing, by about %s a second. Look for a leak, or a "
                           "list that keeps results.",
                           SIZE_TEXT(bytes));
    /* A cache grows whenever sizes vary, which matters only where the memory ran out. */
    if (account->failures.open_count == 0)
        return NULL;
    return host_format("%s's cache kept growing, by about %s a second. A leak does that, but so "
                       "do sizes that vary; the framework's own count of its tensors tells which.",
                       cache_in(account), SIZE_TEXT(bytes));
}

/* Any program must get its peak from the driver once; only what it gets again can be saved. */
static bool asks_driver_again(const struct account *account)
{
    return account->segments.bytes / 2 > account->peak_held.bytes &&
           takes_percent(account, account->driver_time, 2);
}

static char *not_pooled(const struct account *account)
{
    bool churns_pinned = account->is_pinned && takes_percent(account, account->unpooled_time, 2) &&
                         account->kinds[KIND_PINNED].bytes / 2 > account->peak_live.bytes;
    if (account->process->mode != MODE_OBSERVE || !(churns_pinned || asks_driver_again(account)))
        return NULL;
    uint64_t time = churns_pinned ? account->unpooled_time : account->driver_time;
    return host_format("allocations and frees spent %s in the driver, %s of the run, waits for the "
                       "device included. Run without GPUPOOL_MODE=observe to pool them.",
                       TIME_TEXT(time), SHARE_TEXT(time, account->process->duration));
}

static char *misses(const struct account *account)
{
    if (account->process->mode != MODE_POOL || account->is_pinned || !asks_driver_again(account))
        return NULL;
    return host_format("misses spent %s in the driver, %s of the run. More cache may save that; to "
                       "see what it would hold: gpupool replay --max-stranded unlimited "
                       "--max-cached 100%% --idle-release never %s",
                       TIME_TEXT(account->driver_time),
                       SHARE_TEXT(account->driver_time, account->process->duration),
                       account->process->origin->file_name);
}

static char *pinned_misses(const struct account *account)
{
    uint64_t time = account->driver_time + account->unpooled_time;
    uint64_t from_driver = account->segments.count + account->allocations - account->pooled;
    if (account->process->mode != MODE_POOL || !account->is_pinned ||
        !takes_percent(account, time, 2) ||
        account->kinds[KIND_PINNED].bytes / 2 <= account->peak_held.bytes ||
        from_driver < account->allocations / 2)
        return NULL;
    return host_format("pinning took %s, %s of the run. Try GPUPOOL_IDLE_RELEASE=never, and a "
                       "GPUPOOL_PINNED_MAX_CACHED of %s or more.",
                       TIME_TEXT(time), SHARE_TEXT(time, account->process->duration),
                       SIZE_TEXT(account->peak_held.bytes));
}

static char *waiting_frees(const struct account *account)
{
    if (account->process->mode != MODE_POOL || account->process->free != FREE_SYNC ||
        account->is_pinned || account->frees < 100 ||
        !takes_percent(account, account->free_time, 5))
        return NULL;
    return host_format("frees took %s, %s of the run, and each waits for the device. "
                       "GPUPOOL_FREE=deferred does not wait; read what it gives up first.",
                       TIME_TEXT(account->free_time),
                       SHARE_TEXT(account->free_time, account->process->duration));
}

static char *pageable_copies(const struct account *account)
{
    const struct copies *to = &account->copies[DIRECTION_TO_DEVICE][HOST_PAGEABLE];
    const struct copies *from = &account->copies[DIRECTION_TO_HOST][HOST_PAGEABLE];
    uint64_t time = to->time + from->time;
    if (!takes_percent(account, time, 5))
        return NULL;
    return host_format("copies of %s of pageable memory took %s, %s of the run. Pinned memory "
                       "copies several times as fast (pin_memory=True in PyTorch). With no change "
                       "to the program, GPUPOOL_COPY_THREADS=8 speeds up those of 8 MiB or more.",
                       SIZE_TEXT(to->all.bytes + from->all.bytes), TIME_TEXT(time),
                       SHARE_TEXT(time, account->process->duration));
}

static char *holds_much(const struct account *account)
{
    uint64_t live = account->peak_live.bytes;
    if (account->is_pinned || account->peak_held.bytes / 2 <= live + 256 * MIB)
        return NULL;
    struct lowerable can = lowerable_for(account);
    const char *names[3];
    size_t count = 0;
    if (can.initial)
        names[count++] = "GPUPOOL_INITIAL";
    if (can.max_cached)
        names[count++] = "GPUPOOL_MAX_CACHED";
    if (can.max_stranded)
        names[count++] = "GPUPOOL_MAX_STRANDED";
    if (count == 0)
        return NULL;
    return host_format("up to %s was held, for %s live. If others need the card, lower %s%s%s%s%s.",
                       SIZE_TEXT(account->peak_held.bytes), SIZE_TEXT(live), names[0],
                       count == 3 ? ", " : "", count == 3 ? names[1] : "", count > 1 ? " or " : "",
                       count > 1 ? names[count - 1] : "");
}

static const struct {
    const char *topic;
    rule *apply;
} rules[] = {{"failure", failure},
             {"growth", growth},
             {"not_pooled", not_pooled},
             {"misses", misses},
             {"pinned_misses", pinned_misses},
             {"waiting_frees", waiting_frees},
             {"pageable_copies", pageable_copies},
             {"holds_much", holds_much}};

_Static_assert(sizeof rules / sizeof *rules <= ADVICE_MOST, "each rule has room");

static char *apply(rule *rule_to_apply, const struct account *account)
{
    OWNED char *text = account ? rule_to_apply(account) : NULL;
    if (!text)
        return NULL;
    return host_format("%s, %s %u: %s", account->process->origin->label,
                       account->is_pinned ? "pinned memory for device" : "device", account->device,
                       text);
}

static const char *words_on_saving(const struct job *job)
{
    bool may_save = false;
    for (size_t i = 0; i < job->account_count; i++) {
        const struct account *account = job->accounts[i];
        if (account->frees == 0)
            continue;
        struct saving saving = account_saving(account);
        if (takes_percent(account, saving.least, 1))
            return "The pool is saving time, and no setting stands out to change.";
        may_save |= takes_percent(account, saving.most, 1);
    }
    return may_save ? "The pool may be saving time, and no setting stands out to change."
                    : "There is nothing to gain here: the program seldom asks the driver again "
                      "for memory that it has freed.";
}

static struct piece nothing_stands_out(const struct job *job)
{
    for (size_t i = 0; i < job->account_count; i++) {
        const struct process *process = job->accounts[i]->process;
        if (!process->ended)
            return (struct piece){
                "cut_log",
                host_format("No setting stands out to change so far. But the log of %s stops after "
                            "%s with no exit, so it may not show all that the program does.",
                            process->origin->label, TIME_TEXT(process->duration))};
    }
    return (struct piece){"nothing_to_gain", host_copy(words_on_saving(job))};
}

struct advice advice_for(const struct job *job)
{
    struct advice advice = {0};
    for (size_t i = 0; i < sizeof rules / sizeof *rules; i++) {
        char *text = apply(rules[i].apply, job_first_failure(job));
        for (size_t j = 0; !text && j < job->account_count; j++)
            text = apply(rules[i].apply, job->accounts[j]);
        if (text)
            advice.pieces[advice.count++] = (struct piece){rules[i].topic, text};
    }
    if (advice.count == 0)
        advice.pieces[advice.count++] = nothing_stands_out(job);
    return advice;
}

void advice_clear(struct advice *advice)
{
    while (advice->count > 0)
        free(advice->pieces[--advice->count].text);
}
