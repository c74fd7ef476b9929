/* Which run a report is of, and which it leaves out, for people. */
#include <string.h>

#include "cli/common/words.h"
#include "cli/report/text.h"

enum {
    MOST_RUNS = 5,
    MOST_LOGS = 4
};

void report_newest_run(FILE *out, const struct job *job)
{
    if (job->earlier_count > 0)
        fprintf(out, "This is the newest of %zu runs in these logs. It began at %s.\n\n",
                job->earlier_count + 1, DATE_TEXT(job->began));
}

static void print_logs(FILE *out, const struct job *run, bool all)
{
    size_t logs = 0;
    for (size_t i = 0; i < run->process_count; i++) {
        const char *name = run->processes[i].origin->file_name;
        bool is_new = i == 0 || strcmp(name, run->processes[i - 1].origin->file_name) != 0;
        if (is_new && (logs++ < MOST_LOGS || all))
            fprintf(out, " %s", name);
    }
    if (!all && logs > MOST_LOGS)
        fprintf(out, " and %s more", COUNT_TEXT(logs - MOST_LOGS));
    fputc('\n', out);
}

void report_earlier_runs(FILE *out, const struct job *job, bool all)
{
    size_t shown = all ? job->earlier_count : size_min(job->earlier_count, MOST_RUNS);
    if (shown > 0)
        fputs(all ? "\nEarlier runs, whose reports follow this one\n"
                  : "\nEarlier runs, which are not counted; to read one, name its logs or add "
                    "--all\n",
              out);
    for (size_t i = 0; i < shown; i++) {
        const struct job *run = &job->earlier[i];
        const struct account *failed = job_first_failure(run);
        fprintf(out, "  %s, %s %s", DATE_TEXT(run->began),
                COUNT_OF(run->process_count, "process", "processes"));
        if (failed)
            fprintf(out, ", out of memory in %s", failed->process->origin->label);
        fputc(':', out);
        print_logs(out, run, all);
    }
    if (shown < job->earlier_count)
        fprintf(out, "  and %s more\n", COUNT_TEXT(job->earlier_count - shown));
}
