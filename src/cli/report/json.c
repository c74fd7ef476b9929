/* The report for programs. Its names are a promise: see docs/command.md. */
#include "cli/report/json.h"

#include "cli/analysis/advice.h"
#include "cli/analysis/notes.h"
#include "cli/common/json_out.h"
#include "cli/input/json_in.h"
#include "cli/report/report.h"

static json_object *time_of(const struct origin *origin)
{
    return json_out_text(json_in_string(json_object_object_get(origin->start, "time")).start);
}

static void put_identity(json_object *object, const struct origin *origin)
{
    json_out_put_text(object, "log", origin->path);
    json_out_put(object, "rank", origin->has_rank ? json_out_count(origin->rank) : NULL);
    json_out_put_count(object, "pid", origin->pid);
    json_out_put(object, "host",
                 json_out_span(json_in_string(json_object_object_get(origin->start, "host"))));
    json_out_put(object, "local_rank",
                 origin->has_local_rank ? json_out_count(origin->local_rank) : NULL);
    json_out_put_text(object, "label", origin->label);
}

static void put_failure(json_object *object, const struct event *oom)
{
    json_out_put_count(object, "t", oom->t);
    json_out_put_count(object, "device", oom->device);
    json_out_put_count(object, "size", oom->size);
    json_out_put_text(object, "kind", event_kind_words[oom->kind]);
    json_out_put_text(object, "cause", event_cause_words[oom->cause]);
    json_out_put_count(object, "live_bytes", oom->live);
    json_out_put_count(object, "held_bytes", oom->held);
    json_out_put_count(object, "stranded_bytes", oom->stranded);
}

static void put_figures(json_object *object, const struct account *account)
{
    struct saving saving = account_saving(account);
    json_out_put_count(object, "allocations", account->allocations);
    json_out_put_count(object, "frees", account->frees);
    json_out_put_count(object, "hits", account->hits);
    json_out_put_rate(object, "hit_rate", account->hits, account->pooled);
    json_out_put_count(object, "segments", account->segments.count);
    json_out_put_count(object, "retries", account->retries);
    json_out_put_count(object, "failures", account->failures.count);
    json_out_put_count(object, "recovered_failures", account->failures.recovered);
    json_out_put_count(object, "peak_live_bytes", account->peak_live.bytes);
    json_out_put_count(object, "peak_live_t", account->peak_live.t);
    json_out_put_count(object, "peak_held_bytes", account->peak_held.bytes);
    json_out_put_count(object, "peak_held_t", account->peak_held.t);
    json_out_put_count(object, "spills", account->spill.count);
    json_out_put_count(object, "spilled_ns", account->spill.duration);
    json_out_put_count(object, "peak_spilled_bytes", account->spill.most);
    json_out_put_count(object, "moved_bytes", account->spill.moved);
    json_out_put_count(object, "spill_cost_ns", account->spill.cost);
    json_out_put(object, "unseen_bytes",
                 account->card_sampled ? json_out_count(account->unseen.bytes) : NULL);
    json_out_put_count(object, "driver_ns", account->driver_time);
    json_out_put_count(object, "unpooled_ns", account->unpooled_time);
    json_out_put_count(object, "free_ns", account->free_time);
    json_out_put_count(object, "least_saved_ns", saving.least);
    json_out_put_count(object, "most_saved_ns", saving.most);
}

static void put_sizes(json_object *object, const struct account *account)
{
    json_object *kinds = json_out_put_object(object, "kinds");
    for (int kind = KIND_DEVICE; kind < KINDS; kind++)
        if (account->kinds[kind].count > 0)
            json_out_put_tally(json_out_put_object(kinds, event_kind_words[kind]),
                               account->kinds[kind]);

    json_object *histogram = json_out_put_array(object, "histogram");
    for (size_t i = 0; i < ACCOUNT_BINS; i++) {
        if (account->bins[i].requests.count == 0)
            continue;
        json_object *bin = json_out_append_object(histogram);
        json_out_put(bin, "up_to_bytes",
                     i + 1 < ACCOUNT_BINS ? json_out_count(account_bin_bound(i)) : NULL);
        json_out_put_tally(bin, account->bins[i].requests);
        json_out_put_count(bin, "hits", account->bins[i].hits);
    }
}

static void put_timeline(json_object *object, const struct account *account)
{
    json_object *timeline = json_out_put_array(object, "timeline");
    for (size_t which = 0; which < SERIES_STRETCHES; which++) {
        struct point stretch = series_stretch(&account->levels, which);
        json_object *row = json_out_append_object(timeline);
        json_out_put_count(row, "until_t", stretch.until);
        json_out_put_count(row, "least_live_bytes", stretch.least_live);
        json_out_put_count(row, "most_live_bytes", stretch.most_live);
        json_out_put_count(row, "most_held_bytes", stretch.most_held);
    }
}

static void put_left_live(json_object *object, const struct account *account)
{
    json_object *left = json_out_put_object(object, "live_at_exit");
    json_out_put_tally(left, account->left_live);
    json_object *largest = json_out_put_array(left, "largest");
    for (size_t i = 0; i < ACCOUNT_LARGEST_KEPT && account->largest_left[i].size > 0; i++) {
        const struct event *allocation = &account->largest_left[i];
        json_object *block = json_out_append_object(largest);
        json_out_put_address(block, "ptr", allocation->ptr);
        json_out_put_count(block, "size", allocation->size);
        json_out_put_count(block, "t", allocation->t);
    }
}

static void put_copies(json_object *object, const struct account *account)
{
    json_object *list = json_out_put_array(object, "copies");
    for (size_t i = 0; i < (size_t)DIRECTIONS * HOST_MEMORIES; i++) {
        const struct copies *copies = &account->copies[i / HOST_MEMORIES][i % HOST_MEMORIES];
        if (copies->all.count == 0)
            continue;
        json_object *row = json_out_append_object(list);
        json_out_put_text(row, "direction", event_direction_words[i / HOST_MEMORIES]);
        json_out_put_text(row, "host_memory", event_host_memory_words[i % HOST_MEMORIES]);
        json_out_put_tally(row, copies->all);
        json_out_put_count(row, "duration_ns", copies->time);
        json_out_put_count(row, "staged_count", copies->staged.count);
        json_out_put_count(row, "staged_bytes", copies->staged.bytes);
    }
}

static void put_account(json_object *object, const struct account *account)
{
    json_out_put_count(object, "device", account->device);
    if (!account->is_pinned) {
        json_out_put_text(object, "name", account->name);
        json_out_put_text(object, "uuid", account->uuid);
        json_out_put_count(object, "size", account->capacity);
        put_copies(object, account);
        report_json_tensors(object, account);
    }
    put_figures(object, account);
    json_object *unrecovered = json_out_put_array(object, "unrecovered");
    for (size_t i = 0; i < account->failures.open_count; i++)
        put_failure(json_out_append_object(unrecovered), &account->failures.open[i].oom);
    put_left_live(object, account);
    put_sizes(object, account);
    put_timeline(object, account);
}

static void put_process(json_object *object, const struct process *process,
                        struct extension extension)
{
    json_object *words = json_object_object_get(process->origin->start, "command");
    size_t count = json_in_length(words);
    put_identity(object, process->origin);
    json_object *command = json_out_put_array(object, "command");
    for (size_t i = 0; i < count; i++)
        json_out_append(command,
                        json_out_span(json_in_string(json_object_array_get_idx(words, i))));
    json_out_put(object, "time", time_of(process->origin));
    json_out_put_count(object, "duration_ns", process->duration);
    json_out_put(object, "status", process->ended ? json_out_count(process->status) : NULL);
    json_out_put_text(object, "detail", process->origin->is_summary ? "summary" : "events");
    json_out_put_text(object, "cupti", event_state_words[process->cupti]);
    json_out_put_count(object, "dropped_copies", process->dropped_copies);

    json_object *devices = json_out_put_array(object, "devices");
    json_object *pinned = json_out_put_array(object, "pinned");
    for (size_t i = 0; i < PROCESS_MOST_ACCOUNTS; i++) {
        const struct account *account = process->accounts[i];
        if (!account)
            continue;
        json_object *row = json_out_append_object(account->is_pinned ? pinned : devices);
        put_account(row, account);
        if (extension.add)
            extension.add(row, account, extension.data);
        else
            report_json_holders(row, account);
    }
}

static void put_totals(json_object *report, const struct job *job)
{
    struct {
        uint64_t allocations, frees, hits, pooled, failures, peak_held;
    } all = {0};
    for (size_t i = 0; i < job->account_count; i++) {
        const struct account *account = job->accounts[i];
        all.allocations += account->allocations;
        all.frees += account->frees;
        all.hits += account->hits;
        all.pooled += account->pooled;
        all.failures += account->failures.count;
        if (!account->is_pinned && account->peak_held.bytes > all.peak_held)
            all.peak_held = account->peak_held.bytes;
    }
    const struct account *fullest = job_fullest(job);
    json_out_put_count(report, "allocations", all.allocations);
    json_out_put_count(report, "frees", all.frees);
    json_out_put_count(report, "hits", all.hits);
    json_out_put_rate(report, "hit_rate", all.hits, all.pooled);
    json_out_put_count(report, "failures", all.failures);
    json_out_put_count(report, "peak_live_bytes", fullest ? fullest->peak_live.bytes : 0);
    json_out_put_count(report, "peak_held_bytes", all.peak_held);
}

static void put_cards(json_object *report, const struct job *job)
{
    json_object *cards = json_out_put_array(report, "cards");
    for (size_t i = 0; i < job->card_count; i++) {
        const struct card *card = &job->cards[i];
        json_object *row = json_out_append_object(cards);
        json_out_put_text(row, "name", card->first->name);
        json_out_put_text(row, "uuid", card->first->uuid);
        json_out_put_count(row, "size", card->first->capacity);
        json_out_put_count(row, "processes", card->processes);
        json_out_put_count(row, "most_at_once", card->most_at_once);
        json_out_put_count(row, "allocations", card->allocations);
        json_out_put_count(row, "sum_of_peaks_live_bytes", card->sum_of_peaks_live);
        json_out_put_count(row, "sum_of_peaks_held_bytes", card->sum_of_peaks_held);
    }
}

void report_json_run(struct json_stream *stream, const struct job *job, struct extension extension)
{
    json_object *report = json_out_object();
    const struct process *first = job->processes;
    while (first->origin->wall_time != job->began)
        first++;
    json_out_put(report, "time", time_of(first->origin));
    put_totals(report, job);
    const struct account *failed = job_first_failure(job);
    json_object *failure = json_out_put(report, "first_failure", failed ? json_out_object() : NULL);
    if (failed) {
        put_identity(failure, failed->process->origin);
        put_failure(failure, failures_last_open(&failed->failures));
    }
    json_out_put(report, "verdict", failed ? report_json_verdict(failed) : NULL);
    put_cards(report, job);
    json_stream_add_members(stream, report);

    json_stream_open(stream, "processes", '[');
    for (size_t i = 0; i < job->process_count; i++) {
        json_object *process = json_out_object();
        put_process(process, &job->processes[i], extension);
        json_stream_add(stream, NULL, process);
    }
    json_stream_close(stream, ']');

    struct advice advice = advice_for(job);
    json_object *pieces = json_out_array();
    for (size_t i = 0; i < advice.count; i++) {
        json_object *piece = json_out_append_object(pieces);
        json_out_put_text(piece, "topic", advice.pieces[i].topic);
        json_out_put_text(piece, "text", advice.pieces[i].text);
    }
    advice_clear(&advice);
    json_stream_add(stream, "advice", pieces);

    struct notes notes = notes_for(job);
    json_object *texts = json_out_array();
    for (size_t i = 0; i < notes.count; i++)
        json_out_append(texts, json_out_text(notes.texts[i]));
    notes_clear(&notes);
    json_stream_add(stream, "notes", texts);
}

void report_json(FILE *out, const struct job *job)
{
    struct json_stream stream = {.out = out};
    json_stream_open(&stream, NULL, '{');
    report_json_run(&stream, job, (struct extension){0});
    json_stream_open(&stream, "earlier_runs", '[');
    for (size_t i = 0; i < job->earlier_count; i++) {
        json_stream_open(&stream, NULL, '{');
        report_json_run(&stream, &job->earlier[i], (struct extension){0});
        json_stream_close(&stream, '}');
    }
    json_stream_close(&stream, ']');
    json_stream_close(&stream, '}');
    fputc('\n', out);
}
