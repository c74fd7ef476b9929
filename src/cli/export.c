/* gpupool export. */
#include <unistd.h>

#include "cli/commands.h"
#include "cli/common/host.h"
#include "cli/common/output.h"
#include "cli/export/exporters.h"

static const char *format;
static const char *output_path = "-";
static const char *device_text;
static const char *live;

/* NULL where the word names no moment. */
static const struct exporter *mxnet_live_at(const char *word)
{
    for (enum moment_kind kind = AT_PEAK; kind < MOMENT_KINDS; kind++)
        if (parse_is_word(parse_span(word), holders_moment_words[kind]))
            return exporter_mxnet_live_at(kind);
    return NULL;
}

static int export(char **paths, size_t count)
{
    static const struct exporter *const exporters[] = {&exporter_rmm, &exporter_mxnet,
                                                       &exporter_perfetto, &exporter_torch, NULL};
    const struct exporter *const *exporter = exporters;
    unsigned device = EXPORT_ALL_DEVICES;
    while (format && *exporter && !parse_is_word(parse_span(format), (*exporter)->name))
        exporter++;
    if (!format || !*exporter)
        return options_misuse(&command_export, "--format must be rmm, mxnet, perfetto or torch");
    if (live && *exporter != &exporter_mxnet)
        return options_misuse(&command_export, "--live is only for --format mxnet");
    const struct exporter *chosen = live ? mxnet_live_at(live) : *exporter;
    if (!chosen)
        return options_misuse(&command_export, "--live must be peak, failure or exit");
    if (device_text && !parse_count(parse_span(device_text), SETTINGS_MAX_DEVICES - 1, &device))
        return options_misuse(&command_export, "--device must be an ordinal from 0 to 63");
    if (count != 1)
        return options_misuse(&command_export, "name one log, or - for standard input");
    if (output_is_input(output_path, paths[0]))
        return options_misuse(&command_export, "the output would replace the log");
    struct output output;
    if (!output_open(&output, output_path))
        return EXIT_FAILURE;
    if (chosen->is_binary && isatty(fileno(output.file))) {
        output_close(&output, false);
        return options_misuse(&command_export, "this format is not for a terminal: add -o FILE");
    }
    bool whole = export_log(output.file, paths[0], chosen, device);
    return output_close(&output, whole) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static const struct flag flags[] = {
    {"format", 'f', "NAME", "rmm, mxnet, perfetto or torch", &format},
    {"output", 'o', "FILE", "write there, and not to standard output", &output_path},
    {"device", 0, "N", "leave out the other devices", &device_text},
    {"live", 0, "WHEN", "for mxnet, only what was live at the peak, failure or exit", &live},
    {0}};

const struct command command_export = {"export", "LOG", "Write a log in another tool's format.",
                                       export, .flags = flags};
