/* The report for people: the verdict, the job's tables, each process, and the advice. */
#include "cli/report/text.h"

#include <inttypes.h>

#include "base/clock.h"
#include "cli/analysis/advice.h"
#include "cli/analysis/notes.h"
#include "cli/analysis/shortage.h"
#include "cli/common/host.h"
#include "cli/common/words.h"
#include "profile/verdict/wording.h"

enum {
    MOST_PROCESSES_IN_DETAIL = 8,
    NARROWEST_LABEL = 12,
    WIDTH = 100
};

static void print_first_failure(FILE *out, const struct account *account)
{
    static char buffer[VERDICT_LONGEST_TEXT];
    const struct process *process = account->process;
    struct shortage shortage = shortage_of(account);
    const char *scope = stacks_find(account->stacks, shortage.oom.stack).scope;
    struct text text = TEXT_IN(buffer);
    wording_add_verdict(&text, "  ", &shortage);
    fprintf(out, "OUT OF MEMORY: %s, device %u, after %s (%s)\n%s", process->origin->label,
            account->device, TIME_TEXT(shortage.oom.t),
            process->is_status ? "still running" : process->origin->file_name, text_end(&text));
    if (scope)
        fprintf(out, "  The request's scope was %s.\n", scope);
    if (job_exited_well(process))
        fputs("  The process exited with 0 all the same.\n", out);
}

void report_verdict(FILE *out, const struct job *job)
{
    uint64_t failures = 0;
    for (size_t i = 0; i < job->account_count; i++)
        failures += job->accounts[i]->failures.count;
    if (job_first_failure(job))
        print_first_failure(out, job_first_failure(job));
    else if (failures > 0)
        fprintf(out, "%s %s failed, and the program recovered each time.\n",
                COUNT_OF(failures, "allocation", "allocations"));
    else
        fputs("No allocation failed.\n", out);
}

static void print_processes(FILE *out, const struct job *job)
{
    size_t width = NARROWEST_LABEL;
    for (size_t i = 0; i < job->process_count; i++)
        width = size_max(width, size_min(strlen(job->processes[i].origin->label), WIDTH / 2));
    fprintf(out, "\n%-*s %6s %12s %7s %11s %11s %10s %9s\n", (int)width, "process", "device",
            "allocations", "hits", "peak live", "peak held", "in driver", "failures");
    for (size_t i = 0; i < job->account_count; i++) {
        const struct account *account = job->accounts[i];
        if (!account->is_pinned)
            fprintf(out, "%-*s %6u %12s %7s %11s %11s %10s %9s%s\n", (int)width,
                    account->process->origin->label, account->device,
                    COUNT_TEXT(account->allocations), SHARE_TEXT(account->hits, account->pooled),
                    SIZE_TEXT(account->peak_live.bytes), SIZE_TEXT(account->peak_held.bytes),
                    account->is_summary ? "-" : TIME_TEXT(account->driver_time),
                    COUNT_TEXT(account->failures.count),
                    account->failures.open_count ? "  never recovered" : "");
    }
}

static void print_shared_card(FILE *out, const struct card *card)
{
    const struct account *first = card->first;
    const struct origin *origin = first->process->origin;
    fprintf(out, "%zu processes used device %u of %s on %s", card->processes, first->device,
            origin->label, origin->host);
    if (card->most_at_once == 1) {
        fputs(", one at a time.\n", out);
        return;
    }
    if (card->most_at_once < card->processes)
        fprintf(out, ", at most %zu at a time. The peaks of those that ran together",
                card->most_at_once);
    else
        fputs(". Their peaks", out);
    fprintf(out, " add up to %s live and %s held, of %s.\n", SIZE_TEXT(card->sum_of_peaks_live),
            SIZE_TEXT(card->sum_of_peaks_held), SIZE_TEXT(first->capacity));
}

static void print_cupti_gap(FILE *out, const struct process *process)
{
    static const char *const causes[] = {[STATE_OFF] = "was switched off",
                                         [STATE_ABSENT] = "was not found",
                                         [STATE_FAILED] = "did not start",
                                         [STATE_TAKEN] = "was taken by another profiler"};
    if (process->cupti == STATE_HANDED_OVER)
        fprintf(out, "  CUPTI went to the program's profiler after %s: later copies are missing\n",
                TIME_TEXT(process->cupti_since));
    else if (process->cupti > STATE_ON)
        fprintf(out, "  CUPTI %s: copies and the times of calls are missing\n",
                causes[process->cupti]);
    if (process->dropped_copies > 0)
        fprintf(out, "  CUPTI dropped the records of %s %s\n",
                COUNT_OF(process->dropped_copies, "copy", "copies"));
}

static void print_process(FILE *out, const struct process *process, enum report_depth depth)
{
    const struct origin *origin = process->origin;
    fprintf(out, "\n%s", origin->label);
    if (!process->label_has_pid)
        fprintf(out, ", pid %" PRIu64, origin->pid);
    fprintf(out, " on %s: %s\n", origin->host, origin->command);
    if (process->ended)
        fprintf(out, "  exited with %u after %s", process->status, TIME_TEXT(process->duration));
    else if (process->is_stale)
        fprintf(out, "  running, but these figures are %s old; is /dev/shm full?",
                TIME_TEXT(process->age * SECOND));
    else if (process->is_status)
        fprintf(out, "  running, and on the GPU for %s", TIME_TEXT(process->duration));
    else
        fprintf(out,
                "  the log stops after %s: killed, still running, replaced by exec, or cut off",
                TIME_TEXT(process->duration));
    fputs(process->mode == MODE_OBSERVE ? "; observed, not pooled\n" : "\n", out);
    if (!origin->is_summary)
        print_cupti_gap(out, process);
    for (size_t i = 0; i < PROCESS_MOST_ACCOUNTS; i++)
        if (process->accounts[i])
            report_account(out, process->accounts[i], depth);
}

static void print_details(FILE *out, const struct job *job, enum report_depth depth)
{
    const struct account *lead = job_lead(job);
    if (depth < REPORT_ALL && lead && job->process_count > MOST_PROCESSES_IN_DETAIL) {
        print_process(out, lead->process, depth);
        fprintf(out, "\nAdd --all for the other %zu processes.\n", job->process_count - 1);
        return;
    }
    for (size_t i = 0; i < job->process_count; i++)
        print_process(out, &job->processes[i], depth);
    if (depth == REPORT_BRIEF && lead && !lead->process->is_status)
        fputs("\nAdd --details for failures, sizes, copies and memory over time.\n", out);
}

/* A command that ends the text gets a line of its own, so that it can be pasted. */
static void print_wrapped(FILE *out, const char *text)
{
    const char *command = strstr(text, ": gpupool ");
    const char *end = command ? command + 1 : strchr(text, '\0');
    size_t column = (size_t)fprintf(out, "  -");
    for (const char *word = text; word < end;) {
        size_t length = strcspn(word, " ");
        if (column + 1 + length > WIDTH)
            column = (size_t)fprintf(out, "\n   ") - 1;
        column += (size_t)fprintf(out, " %.*s", (int)length, word);
        word += length + (word[length] == ' ');
    }
    if (command)
        fprintf(out, "\n     %s", end);
    fputc('\n', out);
}

static void print_notes(FILE *out, const struct job *job)
{
    struct notes notes = notes_for(job);
    fputs(notes.count > 0 ? "\nNotes\n" : "", out);
    for (size_t i = 0; i < notes.count; i++)
        print_wrapped(out, notes.texts[i]);
    notes_clear(&notes);
}

/* The verdict has given the advice on the failure. */
static void print_advice(FILE *out, const struct job *job)
{
    struct advice advice = advice_for(job);
    size_t first = job_first_failure(job) ? 1 : 0;
    fputs(advice.count > first ? "\nAdvice\n" : "", out);
    for (size_t i = first; i < advice.count; i++)
        print_wrapped(out, advice.pieces[i].text);
    advice_clear(&advice);
}

static void print_run(FILE *out, const struct job *job, enum report_depth depth)
{
    report_verdict(out, job);
    print_advice(out, job);
    report_earlier_runs(out, job, depth == REPORT_ALL);
    print_notes(out, job);
    if (job->process_count > 1 || job->card_count > 1)
        print_processes(out, job);
    for (size_t i = 0; i < job->card_count; i++)
        if (job->cards[i].processes > 1)
            print_shared_card(out, &job->cards[i]);
    print_details(out, job, depth);
}

void report_text(FILE *out, const struct job *job, enum report_depth depth)
{
    report_newest_run(out, job);
    print_run(out, job, depth);
    for (size_t i = 0; depth == REPORT_ALL && i < job->earlier_count; i++) {
        fprintf(out, "\nAn earlier run began at %s.\n\n", DATE_TEXT(job->earlier[i].began));
        print_run(out, &job->earlier[i], depth);
    }
}
