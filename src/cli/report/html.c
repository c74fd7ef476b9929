/* The report as one page, which asks for nothing from anywhere. Its script is in ../page. */
#include <limits.h>

#include "cli/common/host.h"
#include "cli/report/page_data.h"
#include "cli/report/report.h"
#include "cli/report/text.h"

static const unsigned char style[] = {
#include "cli/page/style.inc"
};

static const unsigned char script[] = {
#include "cli/page/script.inc"
};

static void print_escaped(FILE *out, const char *text)
{
    static const char *const entities[UCHAR_MAX + 1] = {
        ['<'] = "&lt;", ['>'] = "&gt;", ['&'] = "&amp;"};
    for (; *text; text++) {
        const char *entity = entities[(unsigned char)*text];
        if (!entity)
            putc_unlocked(*text, out);
        else
            fputs(entity, out);
    }
}

static void print_whole_report(FILE *out, const struct job *job)
{
    report_text(out, job, REPORT_DETAILS);
}

static void print_as_text(FILE *out, void (*print)(FILE *out, const struct job *job),
                          const struct job *job)
{
    OWNED char *text = NULL;
    size_t length;
    FILE *memory = host_must(open_memstream(&text, &length));
    print(memory, job);
    host_require(fclose(memory) == 0);
    print_escaped(out, text);
}

static void print_runs(FILE *out, const struct job *job)
{
    report_newest_run(out, job);
    report_earlier_runs(out, job, false);
}

void report_html(FILE *out, const struct job *job)
{
    fputs("<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
          "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
          "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
          "style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n<title>gpupool: ",
          out);
    print_escaped(out, job->processes[0].origin->command);
    fputs("</title>\n<style>\n", out);
    fwrite(style, 1, sizeof style, out);
    fputs("</style>\n<pre id=\"runs\">", out);
    print_as_text(out, print_runs, job);
    fputs("</pre>\n<pre id=\"verdict\">", out);
    print_as_text(out, report_verdict, job);
    fputs("</pre>\n<main></main>\n<details id=\"text\"><summary>The report as text</summary><pre>",
          out);
    print_as_text(out, print_whole_report, job);
    fputs("</pre></details>\n<script id=\"data\" type=\"application/json\">", out);
    page_data_print(out, job);
    fputs("</script>\n<script type=\"module\">\n", out);
    fwrite(script, 1, sizeof script, out);
    fputs("</script>\n</html>\n", out);
}
