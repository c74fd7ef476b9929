/* Gives any bytes to a command. What it prints must be fit for a terminal, and any JSON valid. */
#include <json.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cli/common/host.h"
#include "cli/export/exporters.h"
#include "cli/replay/replay.h"
#include "cli/report/report.h"

enum use {
    REPORT,
    RMM,
    MXNET,
    MXNET_LIVE,
    REPLAY,
    PAGE,
    TORCH,
    REPORT_AS_JSON, /* from here on, the output is JSON */
    PERFETTO,
    REPLAY_AS_JSON,
    USES
};

static bool report(FILE *out, const char *path, enum use use)
{
    struct job job = {.wants_detail = use == PAGE};
    bool whole = job_read(&job, lines_open(path));
    job_finish(&job);
    if (whole && use == REPORT_AS_JSON)
        report_json(out, &job);
    else if (whole && use == PAGE)
        report_html(out, &job);
    else if (whole)
        report_text(out, &job, false);
    job_clear(&job);
    return whole;
}

static bool run(enum use use, FILE *out, const char *path)
{
    static const struct exporter *const exporters[USES] = {[RMM] = &exporter_rmm,
                                                           [MXNET] = &exporter_mxnet,
                                                           [TORCH] = &exporter_torch,
                                                           [PERFETTO] = &exporter_perfetto};
    if (use == MXNET_LIVE)
        return export_log(out, path, exporter_mxnet_live_at(AT_PEAK), EXPORT_ALL_DEVICES);
    if (exporters[use])
        return export_log(out, path, exporters[use], EXPORT_ALL_DEVICES);
    if (use == REPLAY || use == REPLAY_AS_JSON)
        return replay_input(out, path, 0, use == REPLAY_AS_JSON);
    return report(out, path, use);
}

static void expect_printable(struct span rest)
{
    for (struct span line; parse_split(&rest, '\n', &line);) {
        OWNED char *escaped = host_escaped(text_add_printable, line);
        if (strlen(escaped) != line.length)
            abort();
    }
}

static void expect_json(struct span text)
{
    json_tokener *tokener = json_tokener_new();
    json_object *value = json_tokener_parse_ex(tokener, text.start, (int)text.length);
    if (!value)
        abort();
    json_object_put(value);
    json_tokener_free(tokener);
}

/* It ends at the first markup, so any that got in would leave it unfinished. */
static struct span data_of_page(const char *page)
{
    const char *start = strchr(strstr(page, "<script id=\"data\""), '>') + 1;
    return (struct span){start, strcspn(start, "<")};
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int file = memfd_create("input", 0);
    if (write(file, data, size) != (ssize_t)size)
        abort();
    OWNED char *path = host_format("/proc/self/fd/%d", file);
    OWNED char *output = NULL;
    size_t length = 0;
    /* The length picks the command, so that an input stays a file that it can be given. */
    enum use use = size % USES;
    FILE *out = open_memstream(&output, &length);
    bool whole = run(use, out, path);
    fclose(out);
    close(file);
    if (use != TORCH)
        expect_printable((struct span){output, length});
    if (whole && use == PAGE)
        expect_json(data_of_page(output));
    if (whole && use >= REPORT_AS_JSON)
        expect_json((struct span){output, length});
    return 0;
}
