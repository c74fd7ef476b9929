/* gpupool report. */
#include <limits.h>

#include "cli/commands.h"
#include "cli/common/host.h"
#include "cli/common/output.h"
#include "cli/report/report.h"
#include "cli/status/statuses.h"

static const char *as_json;
static const char *details;
static const char *all;
static const char *page_path;
static const char *pid_text;

static bool would_cost_a_log(char **paths, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (output_is_input(page_path, paths[i]))
            return true;
    return output_is_a_log(page_path);
}

/* Copies are found by their contents, but a pipe cannot be read twice. */
static bool is_repeat(char **paths, size_t which)
{
    for (size_t i = 0; i < which; i++)
        if (strcmp(paths[i], paths[which]) == 0)
            return true;
    return false;
}

static void print(const struct job *job)
{
    enum report_depth depth = details ? REPORT_DETAILS : REPORT_BRIEF;
    if (as_json)
        report_json(stdout, job);
    else
        report_text(stdout, job, all ? REPORT_ALL : depth);
}

/* A log that cannot be read costs the exit status, but not the report on the others. */
static int report(char **paths, size_t count)
{
    struct job job = {.wants_detail = page_path};
    struct output page = {0};
    bool whole = true;
    if (page_path && would_cost_a_log(paths, count))
        return options_misuse(
            &command_report,
            "the page would replace a log: name it after --html, as in --html report.html");
    unsigned pid = 0;
    if (pid_text && (count > 0 || !parse_count(parse_span(pid_text), INT_MAX, &pid) || pid == 0))
        return options_misuse(&command_report, "--pid takes the number of a process, and no log");
    if (count == 0 && !pid_text)
        return options_misuse(&command_report, "name a log, or - for standard input");
    if (pid_text && statuses_read_family(&job, pid) == 0) {
        MESSAGE("pid %u is none of your processes that use a GPU under gpupool, and has started "
                "none; see gpupool top",
                pid);
        return EXIT_FAILURE;
    }
    if (page_path && !output_open(&page, page_path)) {
        job_clear(&job);
        return EXIT_FAILURE;
    }
    for (size_t i = 0; i < count; i++)
        whole &= is_repeat(paths, i) || job_read(&job, lines_open(paths[i]));
    job_finish(&job);
    if (job.process_count > 0 && page_path)
        report_html(page.file, &job);
    bool prints = job.process_count > 0 && page.file != stdout;
    if (page_path)
        whole &= output_close(&page, job.process_count > 0);
    if (prints)
        print(&job);
    job_clear(&job);
    return whole ? EXIT_SUCCESS : EXIT_FAILURE;
}

static const struct flag flags[] = {
    {"json", .help = "print JSON, for programs", .value = &as_json},
    {"html", 0, "FILE", "also write a page with charts, for a browser", &page_path},
    {"pid", 0, "N", "report on a running process and those it started, with no log", &pid_text},
    {"details", .help = "add failures, sizes, copies, addresses and memory over time",
     .value = &details},
    {"all", .help = "the same, and leave out no row, process or run", .value = &all},
    {0}};

const struct command command_report = {"report", "LOG...",
                                       "Tell where the memory went, and which setting to change.",
                                       report, .flags = flags};
