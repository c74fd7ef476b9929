/* RMM's allocation log, which has no place for host memory. */
#include <inttypes.h>

#include "base/clock.h"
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
