/* The JSON trace format that Perfetto opens: counters of memory, and slices of calls and copies. */
#include <inttypes.h>

#include "base/hash.h"
#include "base/size.h"
#include "cli/common/host.h"
#include "cli/export/exporters.h"

#define MICROSECONDS "%" PRIu64 ".%03u"
#define IN_MICROSECONDS(nanoseconds) (nanoseconds) / 1000, (unsigned)((nanoseconds) % 1000)

enum lane {
    LANE_CALLS,
    LANE_DRIVER,
    LANE_COPIES
};

struct track {
    uint64_t key;
    unsigned id;
    uint64_t busy_until;
    UT_hash_handle hh;
};

static struct trace {
    size_t process; /* from 1; real pids can repeat between hosts */
    struct track *tracks;
    struct levels {
        uint64_t live;
        uint64_t held;
    } levels[SETTINGS_MAX_DEVICES][2];
} trace;

static void begin(FILE *out, const struct origin *origin, size_t process_number)
{
    OWNED char *title = host_format("%s: %s", origin->label, origin->command);
    OWNED char *name = host_escaped(text_add_json, parse_span(title));
    struct track *track;
    HASH_DRAIN (trace.tracks, track)
        continue;
    trace = (struct trace){.process = process_number};
    fprintf(out, "%s{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":%zu,\"args\":{\"name\":%s}}",
            process_number > 1 ? ",\n" : "", trace.process, name);
}

static struct track *track_for(FILE *out, enum lane lane, const struct event *event)
{
    uint32_t owner = lane == LANE_COPIES ? event->stream : event->thread;
    uint64_t key =
        (uint64_t)lane << 40 | (lane == LANE_COPIES ? (uint64_t)event->device << 32 : 0) | owner;
    struct track *track;
    HASH_FIND(hh, trace.tracks, &key, sizeof key, track);
    if (track)
        return track;
    track = HOST_NEW(struct track);
    *track = (struct track){key, .id = HASH_COUNT(trace.tracks) + 1};
    HOST_HASH_ADD(trace.tracks, key, track);

    fprintf(
        out,
        ",\n{\"ph\":\"M\",\"name\":\"thread_name\",\"pid\":%zu,\"tid\":%u,\"args\":{\"name\":\"",
        trace.process, track->id);
    if (lane == LANE_COPIES)
        fprintf(out, "device %u, stream %u\"}}", event->device, owner);
    else
        fprintf(out, "thread %u%s\"}}", owner, lane == LANE_DRIVER ? ", in the driver" : "");
    return track;
}

/*
 * A call's `t` lies inside it, near its end, so its slice may begin a little early. A track's
 * slices must not overlap.
 */
static uint64_t start_of(struct track *track, const struct event *event)
{
    if (event->type == EVENT_COPY)
        return event->t;
    uint64_t start = size_max(size_left(event->t, event->duration), track->busy_until);
    track->busy_until = start + event->duration;
    return start;
}

static void write_slice(FILE *out, enum lane lane, const char *title, const struct event *event)
{
    OWNED char *name = host_escaped(text_add_json, parse_span(title));
    struct track *track = track_for(out, lane, event);
    uint64_t start = start_of(track, event);
    fprintf(out, ",\n{\"name\":%s,\"pid\":%zu,\"tid\":%u,\"ts\":" MICROSECONDS, name, trace.process,
            track->id, IN_MICROSECONDS(start));
    if (event->duration)
        fprintf(out, ",\"ph\":\"X\",\"dur\":" MICROSECONDS, IN_MICROSECONDS(event->duration));
    else
        fputs(",\"ph\":\"i\",\"s\":\"t\"", out);
    fprintf(out, ",\"args\":{\"device\":%u,\"size\":%" PRIu64, event->device, event->size);
    if (event->ptr)
        fprintf(out, ",\"ptr\":\"0x%" PRIx64 "\",\"kind\":\"%s\"", event->ptr,
                event_kind_words[event->kind]);
    if (event->type == EVENT_ALLOC)
        fprintf(out, ",\"reused\":%s", event->reused ? "true" : "false");
    if (event->type == EVENT_COPY && event_copies(event) > 1)
        fprintf(out, ",\"count\":%" PRIu64, event_copies(event));
    if (event->host_memory)
        fprintf(out, ",\"host_memory\":\"%s\"", event_host_memory_words[event->host_memory]);
    if (event->staged)
        fputs(",\"staged\":true", out);
    fputs("}}", out);
}

static void write_counter(FILE *out, const struct event *event, const char *name, uint64_t bytes)
{
    fprintf(out,
            ",\n{\"ph\":\"C\",\"name\":\"device %u%s\",\"pid\":%zu,\"ts\":" MICROSECONDS
            ",\"args\":{\"%s\":%" PRIu64 "}}",
            event->device, event->kind == KIND_PINNED ? ", pinned" : "", trace.process,
            IN_MICROSECONDS(event->t), name, bytes);
}

static void write_levels(FILE *out, const struct event *event, bool is_pooled)
{
    struct levels *levels = &trace.levels[event->device][event->kind == KIND_PINNED];
    bool is_block = event->type == EVENT_ALLOC || event->type == EVENT_FREE;
    bool grows = event->type == EVENT_ALLOC || event->type == EVENT_SEGMENT_ALLOC;
    uint64_t change = grows ? event->size : -event->size;
    if (is_block)
        write_counter(out, event, "live", levels->live += change);
    if (!is_pooled)
        write_counter(out, event, "held", levels->held += change);
}

static void write_mark(FILE *out, const struct event *event, const char *name, const char *detail)
{
    fprintf(out,
            ",\n{\"ph\":\"i\",\"s\":\"p\",\"name\":\"%s%s\",\"pid\":%zu,\"ts\":" MICROSECONDS "}",
            name, detail, trace.process, IN_MICROSECONDS(event->t));
}

static void write_event(FILE *out, const struct origin *origin, const struct event *event,
                        struct pairing *pairing)
{
    const char *name = event_layouts[event->type].name;
    switch (event->type) {
    case EVENT_ALLOC:
    case EVENT_FREE:
    case EVENT_OOM:
        write_slice(out, LANE_CALLS, event->api ? event->api : name, event);
        break;
    case EVENT_SEGMENT_ALLOC:
    case EVENT_SEGMENT_FREE:
    case EVENT_RETRY:
        write_slice(out, LANE_DRIVER, name, event);
        break;
    case EVENT_COPY:
        write_slice(out, LANE_COPIES,
                    event->direction ? event_direction_words[event->direction] : name, event);
        break;
    case EVENT_CARD:
        write_counter(out, event, "not seen", size_left(event->used, event->seen));
        break;
    case EVENT_TENSORS:
        write_counter(out, event, "tensors", event->allocated);
        break;
    case EVENT_CUPTI:
        write_mark(out, event,
                   "CUPTI: ", event->state ? event_state_words[event->state] : "copies dropped");
        break;
    default:
        break;
    }
    if (event_is_failure(event))
        write_mark(out, event, "out of memory", event->type == EVENT_OOM ? "" : " in PyTorch");
    if (event->type >= EVENT_ALLOC && event->type <= EVENT_SEGMENT_FREE)
        write_levels(out, event, pairing->is_pooled);
}

const struct exporter exporter_perfetto = {"perfetto",
                                           "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n",
                                           "\n]}\n", begin, .write = write_event};
