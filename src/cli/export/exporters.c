#include "cli/export/exporters.h"

struct exporting {
    FILE *out;
    const struct exporter *exporter;
    unsigned device;
    struct origin *origin;
    size_t processes;
};

static void begin(void *data, struct origin *origin)
{
    struct exporting *export = data;
    origin_free(export->origin);
    export->origin = origin;
    if (export->processes++ == 0)
        fputs(export->exporter->head, export->out);
    if (export->exporter->begin)
        export->exporter->begin(export->out, origin, export->processes);
}

static bool is_wanted(const struct exporting *export, const struct event *event)
{
    return export->device == EXPORT_ALL_DEVICES || export->device == event->device ||
           event->type == EVENT_CUPTI;
}

static void visit(void *data, const struct event *event, struct pairing *pairing)
{
    struct exporting *export = data;
    if (is_wanted(export, event))
        export->exporter->write(export->out, export->origin, event, pairing);
}

static void left_live(void *data, const struct event *allocation, struct pairing *pairing)
{
    struct exporting *export = data;
    if (export->exporter->left_live && is_wanted(export, allocation))
        export->exporter->left_live(allocation, pairing);
}

bool export_log(FILE *out, const char *path, const struct exporter *exporter, unsigned device)
{
    struct exporting export = {out, exporter, .device = device};
    bool whole =
        reader_read(lines_open(path), &(struct visitor){begin, visit, left_live, .data = &export,
                                                        .needs_calls = "export"});
    if (exporter->finish)
        whole &= exporter->finish(out, export.origin, whole ? export.processes : 0);
    if (whole)
        fputs(exporter->tail, out);
    origin_free(export.origin);
    return whole;
}
