/* The rows, for programs: JSON, and Prometheus's text format. The names are a promise. */
#include <inttypes.h>
#include <unistd.h>

#include "cli/common/host.h"
#include "cli/common/json_out.h"
#include "cli/status/rows.h"

#define NOT_KNOWN UINT64_MAX

struct metric {
    const char *name;
    const char *help;
    uint64_t value; /* or NOT_KNOWN */
};

enum {
    ROW_METRICS = 16,
    CARD_METRICS = 3
};

struct metrics {
    struct metric of[ROW_METRICS];
};

static struct metrics metrics_of_row(const struct status_row *row)
{
    const struct tensor_account *tensors = &row->account->tensors;
    bool has_tensors = tensors_are_seen(tensors);
    bool has_line = row->largest.name;
    return (struct metrics){{
        {"age_seconds", "Since the process wrote these figures.", row->account->process->age},
        {"in_use_bytes", "In tensors, and in other libraries' blocks.", row->in_use},
        {"tensor_bytes", "In PyTorch's tensors.",
         has_tensors ? tensors->next.tensors.live : NOT_KNOWN},
        {"framework_cached_bytes", "Free in PyTorch's cache.",
         has_tensors ? row->framework_cached : NOT_KNOWN},
        {"gpupool_bytes", "Held by gpupool, and not in use.", row->pool_cached},
        {"driver_cached_bytes", "Free in the driver's pools for cudaMallocAsync and graphs.",
         row->account->samples.retained},
        {"peak_bytes", "The most that has been in use.", row->peak},
        {"limit_bytes", "GPUPOOL_LIMIT.", row->limit == SIZE_UNLIMITED ? NOT_KNOWN : row->limit},
        {"pooled_total", "Allocations that could have been hits.", row->account->pooled},
        {"hits_total", "Allocations that got memory which was already held.", row->account->hits},
        {"failures_total", "Allocations that failed.", row->account->failures.count},
        {"spilled_bytes", "In host memory, in place of the card's.", row->account->spill.size},
        {"spills_total", "How often spilling has begun.", row->account->spill.count},
        {"largest_line_bytes", "In use from the largest line.",
         has_line ? row->largest.bytes : NOT_KNOWN},
        {"largest_line_growth_bytes", "By how much that line has kept growing.",
         has_line ? row->largest.growth : NOT_KNOWN},
        {"growth_bytes", "The same, for the line that has grown most.",
         has_line ? row->account->samples.growing.growth : NOT_KNOWN},
    }};
}

static struct metrics metrics_of_card(const struct status_card *card)
{
    uint64_t size = card->first->capacity;
    return (struct metrics){{
        {"size_bytes", "The card's memory.", size},
        {"free_bytes", "Free on the card.", card->used ? size_left(size, card->used) : NOT_KNOWN},
        {"others_bytes", "In other processes, and in CUDA's contexts and kernels.",
         card->used ? rows_others_on(card) : NOT_KNOWN},
    }};
}

/* JSON. */

static void put_metrics(json_object *object, struct metrics metrics, size_t count)
{
    for (const struct metric *metric = metrics.of; metric < metrics.of + count; metric++)
        json_out_put(object, metric->name,
                     metric->value == NOT_KNOWN ? NULL : json_out_count(metric->value));
}

void rows_print_json(FILE *out, const struct status_rows *rows)
{
    json_object *top = json_out_object();
    json_object *cards = json_out_put_array(top, "cards");
    json_object *processes = json_out_put_array(top, "processes");
    for (size_t card_number = 0; card_number < rows->card_count; card_number++) {
        const struct status_card *card = &rows->cards[card_number];
        json_object *object = json_out_append_object(cards);
        json_out_put_text(object, "uuid", card->first->uuid);
        json_out_put_text(object, "name", card->first->name);
        put_metrics(object, metrics_of_card(card), CARD_METRICS);
    }
    for (size_t row_number = 0; row_number < rows->count; row_number++) {
        const struct status_row *row = &rows->of[row_number];
        json_object *object = json_out_append_object(processes);
        json_out_put_count(object, "pid", row->origin->pid);
        json_out_put(object, "rank",
                     row->origin->has_rank ? json_out_count(row->origin->rank) : NULL);
        json_out_put_text(object, "host", row->origin->host);
        json_out_put_text(object, "command", row->origin->command);
        json_out_put_count(object, "device", row->account->device);
        json_out_put_text(object, "uuid", row->account->uuid);
        json_out_put_text(object, "largest_line", row->largest.name);
        json_out_put_text(object, "growing_line", row->account->samples.growing.name);
        json_out_put(object, "stale",
                     host_must(json_object_new_boolean(row->account->process->is_stale)));
        put_metrics(object, metrics_of_row(row), ROW_METRICS);
    }
    json_out_print(out, top);
}

/* Prometheus. */

static void print_label(FILE *out, const char *before, const char *text)
{
    OWNED char *printable = host_printable(text ? text : "");
    fprintf(out, "%s=\"", before);
    for (const char *letter = printable; *letter; letter++)
        fprintf(out, *letter == '"' || *letter == '\\' ? "\\%c" : "%c", *letter);
    fputc('"', out);
}

static void print_family(FILE *out, const char *prefix, const struct metric *metric)
{
    fprintf(out, "# HELP %s%s %s\n# TYPE %s%s %s\n", prefix, metric->name, metric->help, prefix,
            metric->name, strstr(metric->name, "_total") ? "counter" : "gauge");
}

/* node_exporter merges the files of all users and containers, so no series may be in two. */
static void print_sample(FILE *out, const struct status_row *row, const struct metric *metric)
{
    const struct origin *origin = row->origin;
    fprintf(out, "gpupool_process_%s{pid=\"%" PRIu64 "\",device=\"%u\"", metric->name, origin->pid,
            row->account->device);
    if (origin->has_rank)
        fprintf(out, ",rank=\"%" PRIu64 "\"", origin->rank);
    fprintf(out, ",user=\"%u\"", geteuid());
    print_label(out, ",id", row->id);
    print_label(out, ",uuid", row->account->uuid);
    print_label(out, ",host", origin->host);
    print_label(out, ",command", origin->command);
    if (strstr(metric->name, "largest_line"))
        print_label(out, ",line", row->largest.name);
    fprintf(out, "} %" PRIu64 "\n", metric->value);
}

void rows_print_prometheus(FILE *out, const struct status_rows *rows)
{
    for (size_t which = 0; which < ROW_METRICS; which++) {
        for (size_t i = 0; i < rows->count; i++) {
            struct metric metric = metrics_of_row(&rows->of[i]).of[which];
            if (i == 0)
                print_family(out, "gpupool_process_", &metric);
            bool is_current = which == 0 || !rows->of[i].account->process->is_stale;
            if (metric.value != NOT_KNOWN && is_current)
                print_sample(out, &rows->of[i], &metric);
        }
    }
    for (size_t which = 0; which < CARD_METRICS; which++) {
        for (size_t i = 0; i < rows->card_count; i++) {
            struct metric metric = metrics_of_card(&rows->cards[i]).of[which];
            if (i == 0)
                print_family(out, "gpupool_card_", &metric);
            if (metric.value == NOT_KNOWN)
                continue;
            fprintf(out, "gpupool_card_%s", metric.name);
            print_label(out, "{uuid", rows->cards[i].first->uuid);
            print_label(out, ",name", rows->cards[i].first->name);
            fprintf(out, ",user=\"%u\",shm=\"%" PRIu64 "\"} %" PRIu64 "\n", geteuid(),
                    rows->file_system, metric.value);
        }
    }
}
