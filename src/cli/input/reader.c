#include "cli/input/reader.h"

#include <inttypes.h>

#include "base/hash.h"
#include "cli/common/host.h"
#include "cli/input/formats.h"

enum {
    MOST_LINES_BEFORE_A_HEADER = 20
};

/* A block, a segment or a tensor that has not been freed. */
struct range {
    struct range_key {
        uint64_t ptr; /* first, as the hash function wants */
        uint32_t device;
        uint16_t kind;
        uint16_t opening; /* the type of its allocation */
    } key;
    uint64_t size;
    uint64_t t;
    uint32_t stack;
    struct pairing pairing;
    UT_hash_handle hh;
};

struct reader {
    const struct visitor *visitor;
    struct lines *lines;
    struct log_format log;
    struct csv_format csv;
    bool is_csv;
    bool has_begun;
    bool has_warned;
    bool is_summary;
    struct range *ranges;
    struct stacks *stacks;
};

/* Pairing frees with allocations. */

static struct event event_of(const struct range *range, enum event_type type, uint64_t t)
{
    return (struct event){.type = type,
                          .t = t,
                          .ptr = range->key.ptr,
                          .device = range->key.device,
                          .kind = (enum event_kind)range->key.kind,
                          .size = range->size,
                          .stack = range->stack};
}

static void end_process(struct reader *reader)
{
    const struct visitor *visitor = reader->visitor;
    struct range *range;
    HASH_DRAIN (reader->ranges, range) {
        struct event allocation = event_of(range, (enum event_type)range->key.opening, range->t);
        if (visitor->left_live)
            visitor->left_live(visitor->data, &allocation, &range->pairing);
    }
}

static void warn_of_pairing(struct reader *reader, const struct event *event, const char *problem)
{
    if (reader->has_warned)
        return;
    OWNED char *cause =
        host_format("%#" PRIx64 " %s, here and wherever else that happens", event->ptr, problem);
    lines_complain(reader->lines, lines_number(reader->lines), cause);
    reader->has_warned = true;
}

static void close_range(struct reader *reader, struct range *range, struct event event)
{
    event.size = range->size;
    event.stack = range->stack;
    reader->visitor->visit(reader->visitor->data, &event, &range->pairing);
    HASH_DELETE(hh, reader->ranges, range);
    free(range);
}

static void open_range(struct reader *reader, struct range_key key, struct event *event)
{
    if (!event->source)
        event->source = event->kind <= KIND_PINNED ? SOURCE_POOL : SOURCE_DRIVER;
    struct range *range = HOST_NEW(struct range);
    *range = (struct range){key, event->size, event->t, event->stack,
                            .pairing.is_pooled =
                                event->type == EVENT_ALLOC && event->source == SOURCE_POOL};
    const struct module_file *caller =
        event->type == EVENT_ALLOC ? stacks_caller(reader->stacks, event->stack) : NULL;
    range->pairing.is_tensor_cache = caller && caller->is_tensor_allocator &&
                                     (event->kind == KIND_DEVICE || event->kind == KIND_MAPPED);
    HOST_HASH_ADD(reader->ranges, key, range);
    reader->visitor->visit(reader->visitor->data, event, &range->pairing);
}

static void note_mapping(struct reader *reader, struct event *event)
{
    struct range_key key = {event->ptr, event->device, KIND_MAPPED, EVENT_ALLOC};
    struct range *range;
    HASH_FIND(hh, reader->ranges, &key, sizeof key, range);
    if (!range)
        return;
    event->kind = KIND_MAPPED;
    event->stack = range->stack;
    range->pairing.address = event->address;
    reader->visitor->visit(reader->visitor->data, event, &range->pairing);
}

static void pair(struct reader *reader, struct event *event, enum event_type opening,
                 enum event_type closing)
{
    struct range_key key = {event->ptr, event->device, event->kind, opening};
    struct range *range;
    HASH_FIND(hh, reader->ranges, &key, sizeof key, range);
    if (event->type == closing && range) {
        close_range(reader, range, *event);
    } else if (event->type == closing) {
        warn_of_pairing(reader, event, "is freed but was not allocated; the free is skipped");
    } else {
        if (range) {
            warn_of_pairing(reader, event, "is allocated twice; the first is taken as freed");
            close_range(reader, range, event_of(range, closing, event->t));
        }
        open_range(reader, key, event);
    }
}

static void begin_process(struct reader *reader, json_object *start)
{
    end_process(reader);
    reader->has_begun = true;
    struct origin *origin = origin_new(start, lines_path(reader->lines));
    if (!origin->wall_time && json_object_object_get(start, "time"))
        lines_complain(reader->lines, lines_number(reader->lines),
                       "\"time\" is not a time such as 2026-01-02T03:04:05Z; the run's date is "
                       "taken as unknown");
    reader->stacks = origin->stacks;
    reader->is_summary = origin->is_summary;
    reader->visitor->begin(reader->visitor->data, origin);
}

static void deliver(struct reader *reader, struct event *event)
{
    if (event->type == EVENT_START)
        begin_process(reader, reader->log.line);
    else if (event->type == EVENT_ALLOC || event->type == EVENT_FREE)
        pair(reader, event, EVENT_ALLOC, EVENT_FREE);
    else if (event->type == EVENT_SEGMENT_ALLOC || event->type == EVENT_SEGMENT_FREE)
        pair(reader, event, EVENT_SEGMENT_ALLOC, EVENT_SEGMENT_FREE);
    else if (event_is_of_a_tensor(event))
        pair(reader, event, EVENT_TENSOR_ALLOC, EVENT_TENSOR_FREE);
    else if (event->type == EVENT_MAP)
        note_mapping(reader, event);
    else if (event->type >= EVENT_MODULE && event->type <= EVENT_STACK)
        stacks_define(reader->stacks, event);
    else
        reader->visitor->visit(reader->visitor->data, event, NULL);
}

/* Lines. */

/* A spreadsheet may have put a title above the header. */
static bool find_csv_header(struct reader *reader, struct line line)
{
    enum lines_outcome outcome = LINES_ONE_MORE;
    for (int tried = 0; outcome == LINES_ONE_MORE && tried < MOST_LINES_BEFORE_A_HEADER; tried++) {
        if ((reader->is_csv = format_csv_header(&reader->csv, line)))
            break;
        outcome = lines_next(reader->lines, &line);
    }
    if (reader->is_csv && reader->visitor->takes_csv) {
        begin_process(reader, NULL);
        return true;
    }
    if (reader->is_csv)
        lines_complain(reader->lines, 1, "this is RMM's CSV, which only gpupool replay reads");
    else if (outcome != LINES_FAILED)
        lines_complain(
            reader->lines, 1,
            reader->visitor->takes_csv
                ? "not a gpupool log, nor CSV with one column each of Action, Pointer and Size"
                : "not a gpupool log");
    return false;
}

static enum lines_outcome take_line(struct reader *reader, struct line line)
{
    struct event event;
    struct message problem;
    problem.length = 0;
    enum parsed outcome = reader->is_csv ? format_csv_parse(&reader->csv, line, &event, &problem)
                                         : format_log_parse(&reader->log, line, &event, &problem);
    if (outcome == PARSED_EVENT && !reader->has_begun && event.type != EVENT_START)
        message_add(&problem, "the log does not begin with a start event");
    else if (outcome == PARSED_EVENT)
        deliver(reader, &event);
    if (reader->is_summary && reader->visitor->needs_calls)
        message_add(&problem,
                    "this is a summary, and gpupool %s needs each allocation and free; log the run "
                    "with GPUPOOL_LOG_DETAIL=events",
                    reader->visitor->needs_calls);
    if (problem.length == 0)
        return LINES_ONE_MORE;

    uint64_t number = lines_number(reader->lines);
    enum lines_outcome next =
        outcome == PARSED_CUT ? lines_next(reader->lines, &line) : LINES_ONE_MORE;
    if (next != LINES_ONE_MORE)
        return next;
    lines_complain(reader->lines, number, problem.text);
    return LINES_FAILED;
}

static bool read_lines(struct reader *reader)
{
    struct line line;
    enum lines_outcome outcome = lines_next(reader->lines, &line);
    if (outcome == LINES_ONE_MORE && parse_trim(line.text).start[0] != '{') {
        if (!find_csv_header(reader, line))
            return false;
        outcome = lines_next(reader->lines, &line);
    }
    while (outcome == LINES_ONE_MORE && (outcome = take_line(reader, line)) == LINES_ONE_MORE)
        outcome = lines_next(reader->lines, &line);
    if (outcome == LINES_NO_MORE && !reader->has_begun)
        lines_complain(reader->lines, 1, "the file is empty, or ends before a whole start event");
    return outcome == LINES_NO_MORE && reader->has_begun;
}

bool reader_read(struct lines *lines, const struct visitor *visitor)
{
    struct reader reader = {visitor, .lines = lines};
    if (!reader.lines)
        return false;
    bool whole = read_lines(&reader);
    end_process(&reader);
    format_log_clear(&reader.log);
    lines_close(reader.lines);
    return whole;
}
