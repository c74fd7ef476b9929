/* A log in other tools' formats. */
#pragma once

#include <stdio.h>

#include "cli/analysis/holders.h"
#include "cli/input/reader.h"

struct exporter {
    const char *name;
    const char *head;
    const char *tail;
    /* Before each process's events, and for each event. All but `write` may be NULL. */
    void (*begin)(FILE *out, const struct origin *origin, size_t process_number);
    void (*write)(FILE *out, const struct origin *origin, const struct event *event,
                  struct pairing *pairing);
    void (*left_live)(const struct event *allocation, struct pairing *pairing);
    /* At the end, with no processes for a bad log. False, with a line, to fail. */
    bool (*finish)(FILE *out, const struct origin *origin, size_t processes);
    bool is_binary;
};

extern const struct exporter exporter_rmm, exporter_mxnet, exporter_perfetto, exporter_torch;

/* For one export, of the blocks that were live at each device's peak, last failure or exit. */
const struct exporter *exporter_mxnet_live_at(enum moment_kind wanted);

enum {
    EXPORT_ALL_DEVICES = SETTINGS_MAX_DEVICES
};

/* False, with a line, unless the whole log could be read. */
bool export_log(FILE *out, const char *path, const struct exporter *exporter, unsigned device);
