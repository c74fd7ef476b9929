/* gpupool top. */
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/commands.h"
#include "cli/common/host.h"
#include "cli/common/output.h"
#include "cli/status/rows.h"

#define HOME_AND_CLEAR "\033[H\033[J"

static const char *once;
static const char *as_json;
static const char *as_metrics;
static const char *path;

static void print(FILE *out, size_t most_lines)
{
    struct statuses statuses = statuses_read(true);
    struct status_rows rows = rows_of(&statuses);
    fputs(most_lines < SIZE_MAX ? HOME_AND_CLEAR : "", out);
    if (as_json)
        rows_print_json(out, &rows);
    else if (as_metrics)
        rows_print_prometheus(out, &rows);
    else
        rows_print_table(out, &rows, most_lines);
    rows_clear(&rows);
    statuses_clear(&statuses);
}

/* It changes none of the terminal's modes, so Control-C leaves nothing to restore. */
static int refresh(void)
{
    setvbuf(stdout, NULL, _IOFBF, BUFSIZ);
    do {
        struct winsize screen = {0};
        ioctl(STDOUT_FILENO, TIOCGWINSZ, &screen);
        print(stdout, screen.ws_row > 0 ? screen.ws_row : SIZE_MAX - 1);
    } while (fflush(stdout) == 0 && (clock_sleep(SECOND), true));
    return EXIT_FAILURE;
}

static int top(char **operands, size_t count)
{
    struct output output;
    if (as_json && as_metrics)
        return options_misuse(&command_top, "choose one of --json and --prometheus");
    if (!once && !as_json && !as_metrics && !path && isatty(STDOUT_FILENO))
        return refresh();
    if (path && output_is_a_log(path))
        return options_misuse(&command_top, "the output would replace a log");
    if (!output_open(&output, path ? path : "-"))
        return EXIT_FAILURE;
    print(output.file, SIZE_MAX);
    return output_close(&output, true) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static const struct flag flags[] = {
    {"once", .help = "print once and end, as it does when not on a terminal", .value = &once},
    {"json", .help = "print JSON once, for programs", .value = &as_json},
    {"prometheus", .help = "print Prometheus's text format once", .value = &as_metrics},
    {"output", 'o', "FILE", "replace this file in one step, as node_exporter needs", &path},
    {0}};

const struct command command_top = {
    "top", "", "Show the GPU memory of your running processes, each second.", top, .flags = flags};
