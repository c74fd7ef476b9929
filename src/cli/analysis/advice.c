#include "cli/analysis/advice.h"

#include "base/clock.h"
#include "cli/analysis/caching.h"
#include "cli/analysis/shortage.h"
#include "cli/common/host.h"
#include "cli/common/words.h"

/* Each gives its text, or NULL where the account does not call for it. */
typedef char *rule(const struct account *account);

/* Less than this is not worth a change of settings, whatever share of a short run it is. */
#define LEAST_TIME_WORTH_SAVING (20 * MILLISECOND)

static bool takes_percent(const struct account *account, uint64_t time, unsigned percent)
{
    return time >= LEAST_TIME_WORTH_SAVING && time >= account->process->duration / 100 * percent;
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

static struct verdict verdict_on(const struct account *account)
{
    struct verdict verdict = {0};
    if (account->failures.open_count > 0) {
        struct shortage shortage = shortage_of(account);
        verdict_judge(&shortage, &verdict);
    }
    return verdict;
}

static char *failure(const struct account *account)
{
    struct verdict verdict = verdict_on(account);
    if (!verdict.why[0])
        return NULL;
    return host_format("%s%s%s", verdict.why, verdict.remedy[0] ? " To do: " : "", verdict.remedy);
}

static char *growth_of_a_line(const struct account *account)
{
    const struct holder_row *line = snapshot_growing_line(&account->tensors.at_peak);
    if (account->samples.growing.name)
        line = &account->samples.growing;
    if (!line || line->growth < account->tensors.peak_in_use / 10)
        return NULL;
    return host_format("what %s allocates grew by %s in %u steps, and had not stopped. "
                       "Unless that is meant, look for a list that keeps results.",
                       line->name, SIZE_TEXT(line->growth), line->steps);
}

static char *growth(const struct account *account)
{
    double rate = series_steady_growth(&account->levels);
    size_t bytes = rate < 0x1p63 ? (size_t)rate : SIZE_MAX;
    const char *framework = caching_framework(account);
    if (verdict_on(account).cause == VERDICT_LEAK)
        return NULL;
    char *text = growth_of_a_line(account);
    if (text || rate == 0)
        return text;
    if (!framework)
        return host_format("live memory kept growing, by about %s a second. Look for a leak, or a "
                           "list that keeps results.",
                           SIZE_TEXT(bytes));
    /* A cache grows whenever sizes vary, which matters only where the memory ran out. */
    if (account->failures.open_count == 0 || !caching_hidden_framework(account))
        return NULL;
    return host_format("%s's cache kept growing, by about %s a second. A leak does that, but so "
                       "do sizes that vary; the framework's own count of its tensors tells which.",
                       framework, SIZE_TEXT(bytes));
}

static char *spilling(const struct account *account)
{
    if (account->spill.moved > 0 && !takes_percent(account, account->spill.cost, 10))
        return NULL;
    if (account->spill.moved > 0)
        return host_format(
            "up to %s was spilled to host memory. Moving it, and using it there, took "
            "%s of the run. Keep less on the card at once, for instance with "
            "checkpointing or smaller batches.",
            SIZE_TEXT(account->spill.most),
            SHARE_TEXT(account->spill.cost, account->process->duration));
    if (!takes_percent(account, account->spill.duration, 10))
        return NULL;
    return host_format("up to %s was spilled to host memory, during %s of the run, and work on it "
                       "is many times slower. Keep less on the card at once, for instance with "
                       "smaller batches.",
                       SIZE_TEXT(account->spill.most),
                       SHARE_TEXT(account->spill.duration, account->process->duration));
}

/* Any program must get its peak from the driver once; only what it gets again can be saved. */
static bool asks_driver_again(const struct account *account)
{
    return account->segments.bytes / 2 > account->peak_held.bytes &&
           takes_percent(account, account->driver_time, 2);
}

static char *not_pooled(const struct account *account)
{
    uint64_t bytes = account->kinds[KIND_PINNED].bytes + account->kinds[KIND_MAPPED].bytes;
    bool churns =
        takes_percent(account, account->unpooled_time, 2) && bytes / 2 > account->peak_live.bytes;
    if (account->process->mode != MODE_OBSERVE || !(churns || asks_driver_again(account)))
        return NULL;
    uint64_t time = churns ? account->unpooled_time : account->driver_time;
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

/* Each part is a bound: a free's wait, for one, may only move to the next synchronisation. */
static char *fast_mode(const struct account *account)
{
    static struct settings settings;
    origin_settings(account->process->origin, &settings);
    /* It does nothing for the program's own handles. */
    if (account->kinds[KIND_MAPPED].count > account->kinds[KIND_DEVICE].count)
        return NULL;
    bool could_map = !settings.maps_segments && account->exports == 0 && asks_driver_again(account);
    uint64_t misses = could_map ? account->driver_time : 0;
    uint64_t frees = settings.free == FREE_SYNC && account->frees >= 100 ? account->free_time : 0;
    uint64_t all = size_min(misses + frees, account->process->duration);
    if (settings.mode != MODE_POOL || settings_are_fast(&settings) || account->is_pinned ||
        misses + frees == 0 || !takes_percent(account, all, 5))
        return NULL;
    return host_format(
        "GPUPOOL_MODE=fast works on %s of the run: %s in misses and %s in frees. "
        "It would save less than that; read what it gives up first.%s",
        SHARE_TEXT(all, account->process->duration), TIME_TEXT(misses), TIME_TEXT(frees),
        account->exports > 0 ? " This program shares large blocks through IPC, which that mode "
                               "would refuse: add GPUPOOL_SEGMENTS=ordinary."
                             : "");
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

static const char *why_not_staged(const struct account *account)
{
    static struct settings settings;
    origin_settings(account->process->origin, &settings);
    if (settings.copy_threads < 2)
        return "With no change to the program, GPUPOOL_COPY_THREADS=auto speeds up those of 1 MiB "
               "or more.";
    if (settings.copy_threads == SETTINGS_AUTO_THREADS && settings.mode != MODE_POOL)
        return "Outside observe mode, gpupool speeds up those of 1 MiB or more by itself.";
    return "gpupool speeds up only those of 1 MiB or more, and needs idle CPUs for that.";
}

static char *pageable_copies(const struct account *account)
{
    const struct copies *to = &account->copies[DIRECTION_TO_DEVICE][HOST_PAGEABLE];
    const struct copies *from = &account->copies[DIRECTION_TO_HOST][HOST_PAGEABLE];
    uint64_t time = to->time - to->staged_time + from->time - from->staged_time;
    uint64_t bytes = to->all.bytes - to->staged.bytes + from->all.bytes - from->staged.bytes;
    if (!takes_percent(account, time, 5))
        return NULL;
    return host_format(
        "the driver's copies of %s of pageable memory took %s, %s of the run. Pinned memory "
        "copies several times as fast (pin_memory=True in PyTorch). %s",
        SIZE_TEXT(bytes), TIME_TEXT(time), SHARE_TEXT(time, account->process->duration),
        why_not_staged(account));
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
             {"spilling", spilling},
             {"not_pooled", not_pooled},
             {"misses", misses},
             {"pinned_misses", pinned_misses},
             {"waiting_frees", waiting_frees},
             {"pageable_copies", pageable_copies},
             {"fast_mode", fast_mode},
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
                    : "Pooling has nothing to gain here: the program seldom asks the driver again "
                      "for memory that it has freed.";
}

static struct piece nothing_stands_out(const struct job *job)
{
    for (size_t i = 0; i < job->account_count; i++) {
        const struct process *process = job->accounts[i]->process;
        if (process->origin->is_summary)
            return (struct piece){"summary",
                                  host_copy("Nothing stands out in the memory. Whether a setting "
                                            "would save time takes a log of each call to tell.")};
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
