/* RMM's allocation log, and MXNet's memory profile. Neither has a place for host memory. */
#include <inttypes.h>

#include "base/clock.h"
#include "cli/common/host.h"
#include "cli/export/exporters.h"

static void write_rmm(FILE *out, const struct origin *origin, const struct event *event,
                      struct pairing *pairing)
{
    static const char *const actions[EVENT_TYPES] = {
        [EVENT_ALLOC] = "allocate", [EVENT_FREE] = "free", [EVENT_OOM] = "allocate failure"};
    if (!actions[event->type] || event->kind == KIND_PINNED)
        return;
    uint64_t time = origin->wall_time + event->t;
    unsigned second = (unsigned)(time / SECOND % (24 * 3600UL));
    fprintf(out, "%u,%02u:%02u:%02u.%06u,%s,0x%" PRIx64 ",%" PRIu64 ",0x0\n", event->thread,
            second / 3600, second / 60 % 60, second % 60, (unsigned)(time % SECOND / MICROSECOND),
            actions[event->type], event->ptr, event->size);
}

const struct exporter exporter_rmm = {"rmm", "Thread,Time,Action,Pointer,Size,Stream\n", "",
                                      .write = write_rmm};

/* The name starts with a word of ours, so no spreadsheet takes it for a formula. */
static void write_mxnet(FILE *out, const struct origin *origin, const struct event *event,
                        struct pairing *pairing)
{
    if (event->type != EVENT_ALLOC || event->kind == KIND_PINNED)
        return;
    OWNED char *api = host_printable(event->api ? event->api : "unknown");
    fprintf(out, "\"%s:", event_kind_words[event->kind]);
    for (const char *letter = api; *letter; letter++) {
        if (*letter == '"')
            fputc('"', out);
        fputc(*letter, out);
    }
    fprintf(out, "\",\"%" PRIu64 "\",\"%u\",\"%" PRIu64 "\",\"%d\"\n", event->size, event->device,
            event->actual ? event->actual : event->size, event->reused);
}

const struct exporter exporter_mxnet = {
    "mxnet", "\"Attribute Name\",\"Requested Size\",\"Device\",\"Actual Size\",\"Reuse?\"\n", "",
    .write = write_mxnet};
