/* MXNet's memory profile, which has no place for host memory. */
#include <inttypes.h>
#include <utlist.h>

#include "base/size.h"
#include "cli/common/host.h"
#include "cli/export/exporters.h"

#define HEAD "\"Attribute Name\",\"Requested Size\",\"Device\",\"Actual Size\",\"Reuse?\"\n"

static bool has_row(const struct event *event)
{
    return event->type == EVENT_ALLOC && event->kind != KIND_PINNED;
}

/* The name starts with a word of ours, so no spreadsheet takes it for a formula. */
static char *row_of(const struct event *event)
{
    OWNED char *api = host_printable(event->api ? event->api : "unknown");
    OWNED char *quoted = host_must(calloc(strlen(api) + 1, 2));
    char *end = quoted;
    for (const char *letter = api; *letter; letter++) {
        if (*letter == '"')
            *end++ = '"';
        *end++ = *letter;
    }
    return host_format("\"%s:%s\",\"%" PRIu64 "\",\"%u\",\"%" PRIu64 "\",\"%d\"\n",
                       event_kind_words[event->kind], quoted, event->size, event->device,
                       event->actual ? event->actual : event->size, event->reused);
}

static void write_each(FILE *out, const struct origin *origin, const struct event *event,
                       struct pairing *pairing)
{
    OWNED char *row = has_row(event) ? row_of(event) : NULL;
    if (row)
        fputs(row, out);
}

const struct exporter exporter_mxnet = {"mxnet", HEAD, "", .write = write_each};

/* Only those that were live at one moment. A block joins them as it ends, if it began in time. */

struct listed {
    char *row;
    uint64_t number;
    struct listed *next;
};

static enum moment_kind moment;
static bool saw_failure;
static struct listing {
    uint64_t live;
    uint64_t peak;
    uint64_t begun;
    uint64_t begun_in_time;
    struct listed *blocks;
} listings[SETTINGS_MAX_DEVICES];

static void discard(struct listed *block)
{
    free(block->row);
    free(block);
}

static void start_afresh(struct listing *listing)
{
    struct listed *block;
    struct listed *next;
    LL_FOREACH_SAFE (listing->blocks, block, next)
        discard(block);
    listing->blocks = NULL;
    listing->begun_in_time = listing->begun;
}

static void end_block(const struct event *event, struct pairing *pairing)
{
    struct listing *listing = &listings[event->device];
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the note is the visitor's to use
    struct listed *block = (struct listed *)(uintptr_t)pairing->note;
    if (!block)
        return;
    listing->live -= event->size;
    if (moment == AT_EXIT ? event->type == EVENT_ALLOC : block->number < listing->begun_in_time)
        LL_PREPEND(listing->blocks, block);
    else
        discard(block);
}

static void follow(FILE *out, const struct origin *origin, const struct event *event,
                   struct pairing *pairing)
{
    struct listing *listing = &listings[event->device];
    if (has_row(event)) {
        struct listed *block = HOST_NEW(struct listed);
        *block = (struct listed){row_of(event), .number = listing->begun++};
        pairing->note = (uintptr_t)block;
        listing->live += event->size;
    } else if (event->type == EVENT_FREE) {
        end_block(event, pairing);
    }
    bool is_failure = event->type == EVENT_OOM && event->kind != KIND_PINNED;
    if (moment == AT_PEAK ? listing->live > listing->peak : moment == AT_FAILURE && is_failure)
        start_afresh(listing);
    listing->peak = size_max(listing->peak, listing->live);
    saw_failure |= is_failure;
}

static int oldest_first(const struct listed *a, const struct listed *b)
{
    return size_compare(a->number, b->number);
}

static void write_listings(FILE *out)
{
    for (struct listing *listing = listings; listing < listings + SETTINGS_MAX_DEVICES; listing++) {
        LL_SORT(listing->blocks, oldest_first);
        for (const struct listed *block = listing->blocks; out && block; block = block->next)
            fputs(block->row, out);
        start_afresh(listing);
        *listing = (struct listing){0};
    }
}

static void begin(FILE *out, const struct origin *origin, size_t process_number)
{
    write_listings(out);
}

static bool finish(FILE *out, const struct origin *origin, size_t processes)
{
    write_listings(processes > 0 ? out : NULL);
    if (processes == 0 || moment != AT_FAILURE || saw_failure)
        return true;
    MESSAGE("%s has no failure of device memory to export; try --live peak", origin->file_name);
    return false;
}

const struct exporter *exporter_mxnet_live_at(enum moment_kind wanted)
{
    static const struct exporter exporter = {"mxnet",         HEAD, "", begin, follow, end_block,
                                             .finish = finish};
    moment = wanted;
    saw_failure = false;
    return &exporter;
}
