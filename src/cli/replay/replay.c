#include "cli/replay/replay.h"

#include "cli/analysis/caching.h"
#include "cli/common/host.h"
#include "cli/common/json_out.h"
#include "cli/common/options.h"
#include "cli/common/words.h"
#include "cli/input/reader.h"
#include "cli/replay/model.h"
#include "profile/verdict/framework.h"

#define USUAL_CARD (80 * GIB)

struct input {
    struct recorded_process {
        struct origin *origin;
        struct recording devices[SETTINGS_MAX_DEVICES];
        struct account *accounts[SETTINGS_MAX_DEVICES]; /* or NULL */
        bool exited_well;
    } *processes;
    size_t count;
};

static void begin(void *data, struct origin *origin)
{
    struct input *input = data;
    *HOST_APPEND(input->processes, input->count) = (struct recorded_process){.origin = origin};
}

static void visit(void *data, const struct event *event, struct pairing *pairing)
{
    struct input *input = data;
    struct recorded_process *process = &input->processes[input->count - 1];
    struct recording *recording = &process->devices[event->device];
    struct account **account = &process->accounts[event->device];
    if (event->type == EVENT_END)
        process->exited_well = event->status == 0;
    if (event->kind == KIND_PINNED || (event->size == 0 && event->type != EVENT_TENSORS))
        return;
    if (!*account) {
        *account = HOST_NEW(struct account);
        (*account)->stacks = process->origin->stacks;
    }
    account_add(*account, event, pairing);
    if (event->type == EVENT_DEVICE) {
        recording->capacity = size_min(event->size, REPLAY_LARGEST_CARD);
    } else if (event->type == EVENT_FREE) {
        *HOST_APPEND(recording->calls, recording->count) =
            (struct call){event->t, .allocation = pairing->note};
    } else if (event->type == EVENT_ALLOC) {
        bool is_spilled_block = event->source == SOURCE_SPILL && event->kind == KIND_DEVICE;
        bool is_handle = event->kind == KIND_MAPPED;
        pairing->note = recording->count;
        *HOST_APPEND(recording->calls, recording->count) =
            (struct call){event->t,
                          event->size,
                          .pooled = (pairing->is_pooled && !is_handle) || is_spilled_block,
                          .is_handle = is_handle,
                          .pages_out = event->kind == KIND_MANAGED,
                          .was_retained = event->source == SOURCE_STREAM_POOL,
                          .was_hit = event->reused};
    }
}

/* A run that was only observed is replayed to learn what pooling would do. */
static void choose_settings(const struct origin *origin, struct settings *settings)
{
    origin_settings(origin, settings);
    /* The log has every setting, and those at their defaults must not overrule --mode fast. */
    for (const struct setting *setting = settings_table; setting->name; setting++)
        if (setting->fast &&
            strcmp(settings_text(settings, setting), setting->default_value) == 0 &&
            !settings_are_fast(settings))
            settings_set(settings, setting, parse_span(""));
    settings_set(settings, settings_find(parse_span("GPUPOOL_MODE")), parse_span(""));
    options_take_settings(settings);
}

bool replay_uses_setting(const struct setting *setting)
{
    return setting->offset < offsetof(struct settings, oom_wait);
}

struct result {
    const struct origin *origin;
    const struct settings *settings;
    const struct recording *recording;
    uint64_t failures_left_out;
    struct outcome outcome;
    size_t smallest_limit; /* for the recorded calls */
    bool is_whole_run;
    const char *caching_framework; /* or NULL */
};

/* For threads that run in another order, and the steps in which the driver's own pools grow. */
static size_t safe_limit(const struct result *result)
{
    size_t smallest = result->smallest_limit;
    /* JAX takes a share of whatever total it is shown, and so less under any limit. */
    bool scales =
        result->caching_framework && framework_named(result->caching_framework) == FRAMEWORK_JAX;
    if (smallest == SIZE_UNLIMITED || !result->is_whole_run || scales)
        return SIZE_UNLIMITED;
    return size_min(size_round_up(smallest + smallest / 50 + 32 * MIB, MIB),
                    size_round_up(result->recording->capacity, MIB));
}

static void print_limits(FILE *out, const struct result *result)
{
    fputs("  smallest limit  ", out);
    if (result->smallest_limit == SIZE_UNLIMITED)
        fputs("none: the card is too small; see --card-size\n", out);
    else if (!result->is_whole_run)
        fputs("unknown: the log is not of a whole run that succeeded\n", out);
    else if (result->caching_framework)
        fprintf(out, "unknown: under a lower one, %s's cache may make do with less\n",
                result->caching_framework);
    else
        fprintf(out, "%s\n", SIZE_TEXT(result->smallest_limit));
    if (safe_limit(result) != SIZE_UNLIMITED)
        fprintf(out, "  safe limit      GPUPOOL_LIMIT=%zuM\n", safe_limit(result) / MIB);
}

static json_object *limit_or_null(size_t limit)
{
    return limit == SIZE_UNLIMITED ? NULL : json_out_count(limit);
}

static void print_settings(FILE *out, const struct settings *settings)
{
    bool any = false;
    for (const struct setting *setting = settings_table; setting->name; setting++) {
        const char *value = settings_text(settings, setting);
        if (!replay_uses_setting(setting) || strcmp(value, setting->default_value) == 0)
            continue;
        OWNED char *word = host_escaped(text_add_shell_word, parse_span(value));
        fprintf(out, " %s=%s", setting->name, word);
        any = true;
    }
    fputs(any ? "\n" : " the defaults\n", out);
}

static void print_result(FILE *out, const struct result *result)
{
    const struct outcome *outcome = &result->outcome;
    if (result->origin->start)
        fprintf(out, "%s, device %d, ", result->origin->label, result->recording->device);
    fprintf(out, "a card of %s\n  settings       ", SIZE_TEXT(result->recording->capacity));
    print_settings(out, result->settings);
    fprintf(out, "  allocations     %s\n", COUNT_TEXT(outcome->allocations));
    fprintf(out, "  hits            %s (%s)\n", COUNT_TEXT(outcome->hits),
            SHARE_TEXT(outcome->hits, outcome->pooled));
    fprintf(out, "  refused         %s\n", COUNT_TEXT(outcome->refusals));
    fprintf(out, "  peak live       %s\n", SIZE_TEXT(outcome->peak_live));
    fprintf(out, "  peak held       %s\n", SIZE_TEXT(outcome->peak_held));
    if (outcome->peak_spilled > 0)
        fprintf(out, "  peak spilled    %s\n", SIZE_TEXT(outcome->peak_spilled));
    print_limits(out, result);
    if (result->failures_left_out > 0)
        fprintf(out, "  left out        %s %s that failed when recorded\n",
                COUNT_OF(result->failures_left_out, "request", "requests"));
}

static void put_result(json_object *row, const struct result *result)
{
    const struct outcome *outcome = &result->outcome;
    const struct origin *origin = result->origin;
    json_out_put(row, "rank", origin->has_rank ? json_out_count(origin->rank) : NULL);
    json_out_put_count(row, "device", (uint64_t)result->recording->device);
    json_out_put_count(row, "size", result->recording->capacity);
    json_out_put_count(row, "allocations", outcome->allocations);
    json_out_put_count(row, "hits", outcome->hits);
    json_out_put_rate(row, "hit_rate", outcome->hits, outcome->pooled);
    json_out_put_count(row, "refused", outcome->refusals);
    json_out_put_count(row, "peak_live_bytes", outcome->peak_live);
    json_out_put_count(row, "peak_held_bytes", outcome->peak_held);
    json_out_put_count(row, "peak_spilled_bytes", outcome->peak_spilled);
    json_out_put(row, "smallest_limit_bytes", limit_or_null(result->smallest_limit));
    json_out_put(row, "safe_limit_bytes", limit_or_null(safe_limit(result)));
    json_out_put_count(row, "left_out", result->failures_left_out);
}

/* Into `rows`, or as text where that is NULL. Gives how many devices had calls. */
static size_t replay_process(FILE *out, json_object *rows, struct recorded_process *process,
                             size_t card_size)
{
    static struct settings settings;
    size_t replayed = 0;
    choose_settings(process->origin, &settings);
    for (int device = 0; device < SETTINGS_MAX_DEVICES; device++) {
        struct recording *recording = &process->devices[device];
        if (recording->count == 0)
            continue;
        recording->device = device;
        if (card_size || !recording->capacity)
            recording->capacity = card_size ? card_size : USUAL_CARD;
        struct account *account = process->accounts[device];
        account_finish(account, 0);
        /* A CSV file does not record the exit. */
        bool exited_well = process->exited_well || !process->origin->start;
        struct result result = {process->origin,
                                &settings,
                                recording,
                                account->failures.count,
                                .outcome = model_replay(recording, &settings),
                                .is_whole_run = exited_well && account->failures.open_count == 0,
                                .caching_framework = caching_framework(account)};
        result.smallest_limit = model_smallest_limit(recording, &settings);
        if (rows)
            put_result(json_out_append_object(rows), &result);
        else
            print_result(out, &result);
        replayed++;
    }
    return replayed;
}

bool replay_input(FILE *out, const char *path, size_t card_size, bool as_json)
{
    struct input input = {0};
    size_t replayed = 0;
    bool whole = reader_read(lines_open(path),
                             &(struct visitor){begin, visit, .data = &input, .takes_csv = true,
                                               .needs_calls = "replay"});
    json_object *rows = whole && as_json ? json_out_array() : NULL;
    for (size_t i = 0; i < input.count; i++) {
        replayed += whole ? replay_process(out, rows, &input.processes[i], card_size) : 0;
        origin_free(input.processes[i].origin);
        for (size_t device = 0; device < SETTINGS_MAX_DEVICES; device++) {
            free(input.processes[i].devices[device].calls);
            account_free(input.processes[i].accounts[device]);
        }
    }
    free(input.processes);
    if (rows)
        json_out_print(out, rows);
    else if (whole && replayed == 0)
        fputs("There is no allocation of device memory to replay.\n", out);
    return whole;
}
