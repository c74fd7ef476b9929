/* One account, for people. */
#include <inttypes.h>

#include "cli/analysis/process.h"
#include "cli/common/host.h"
#include "cli/common/words.h"
#include "cli/report/text.h"

#define LABEL "    %-15s"

enum {
    BAR_WIDTH = 32
};

static void print_title(FILE *out, const struct account *account)
{
    OWNED char *name = host_printable(account->name ? account->name : "");
    fprintf(out, "\n  %s %u", account->is_pinned ? "pinned host memory for device" : "device",
            account->device);
    if (account->name)
        fprintf(out, " (%s, %s)", name, SIZE_TEXT(account->capacity));
    fputc('\n', out);
}

static void print_tensors(FILE *out, const struct tensor_account *tensors, bool is_running)
{
    if (!tensors_are_seen(tensors))
        return;
    if (is_running)
        fprintf(out, LABEL "%s now, and %s free in PyTorch's cache\n", "tensors",
                SIZE_TEXT(tensors->next.tensors.live),
                SIZE_TEXT(tensor_totals_cached(tensors->next.tensors)));
    fprintf(out, LABEL "%s at their peak", is_running ? "" : "tensors", SIZE_TEXT(tensors->peak));
    if (!tensors_are_blocks(tensors))
        fprintf(out, ", in up to %s that PyTorch reserved", SIZE_TEXT(tensors->peak_reserved));
    if (tensors->failures > 0)
        fprintf(out, "; %s out-of-memory %s", COUNT_OF(tensors->failures, "error", "errors"));
    fputc('\n', out);
}

/* A summary knows only which sample came after it. */
static void print_peak(FILE *out, const struct account *account, const char *name, struct peak peak)
{
    fprintf(out, LABEL "%s", name, SIZE_TEXT(peak.bytes));
    if (!account->process->is_status)
        fprintf(out, " %s %s", account->is_summary ? "by" : "after", TIME_TEXT(peak.t));
    fputc('\n', out);
}

static void print_counts(FILE *out, const struct account *account, bool of_pooling)
{
    fprintf(out, LABEL "%s, and %s %s", "allocations", COUNT_TEXT(account->allocations),
            COUNT_OF(account->frees, "free", "frees"));
    if (account->pooled > 0 && of_pooling)
        fprintf(out, "; hit rate %s", SHARE_TEXT(account->hits, account->pooled));
    fputc('\n', out);
    for (int kind = KIND_ASYNC; kind < KINDS; kind++)
        if (account->unpooled[kind].count > 0)
            fprintf(out, LABEL "%s %s, %s in all\n", "  not pooled",
                    COUNT_TEXT(account->unpooled[kind].count), event_kind_words[kind],
                    SIZE_TEXT(account->unpooled[kind].bytes));
    if (account->unhooked > 0)
        fprintf(out, LABEL "%s that went round the hooks\n", "  not pooled",
                COUNT_TEXT(account->unhooked));
    if (account->process->is_status)
        fprintf(out, LABEL "%s live, and %s held\n", "now", SIZE_TEXT(account->live),
                SIZE_TEXT(account->held));
    print_peak(out, account, "peak live", account->peak_live);
    print_peak(out, account, "peak held", account->peak_held);
    if (account->card_sampled)
        fprintf(out, LABEL "up to %s more on the card: contexts, modules, other processes\n",
                "not seen", SIZE_TEXT(account->unseen.bytes));
}

static void print_spill(FILE *out, const struct event *spill, bool is_running)
{
    if (spill->count == 0)
        return;
    fprintf(out, LABEL "up to %s in host memory; %s %s, for %s in all", "spilled",
            SIZE_TEXT(spill->most), COUNT_OF(spill->count, "time", "times"),
            TIME_TEXT(spill->duration));
    if (spill->size > 0)
        fprintf(out, "; %s %s", SIZE_TEXT(spill->size), is_running ? "now" : "at the end");
    fputc('\n', out);
    if (spill->cost > 0)
        fprintf(out, LABEL "%s moved; with the kernels that used host memory, that took %s\n", "",
                SIZE_TEXT(spill->moved), TIME_TEXT(spill->cost));
}

static void print_times(FILE *out, const struct account *account)
{
    struct saving saving = account_saving(account);
    fprintf(out, LABEL "%s for %s %s", "in the driver", TIME_TEXT(account->driver_time),
            COUNT_OF(account->segments.count, "segment", "segments"));
    if (account->unpooled_time > 0)
        fprintf(out, ", and %s for what is not pooled", TIME_TEXT(account->unpooled_time));
    fputc('\n', out);
    if (saving.most == saving.least)
        fprintf(out, LABEL "an estimated %s\n", "time saved", TIME_TEXT(saving.most));
    else
        fprintf(out, LABEL "an estimated %s to %s\n", "time saved", TIME_TEXT(saving.least),
                TIME_TEXT(saving.most));
}

static void print_failures(FILE *out, const struct account *account)
{
    const struct failures *failures = &account->failures;
    fprintf(out, LABEL "%s", "failures", COUNT_TEXT(failures->count));
    if (failures->count > 0)
        fprintf(out, ", of which %s recovered", COUNT_TEXT(failures->recovered));
    fprintf(out, "; %s %s\n", COUNT_OF(account->retries, "retry", "retries"));
    for (size_t i = size_left(failures->open_count, 3); i < failures->open_count; i++) {
        const struct event *oom = &failures->open[i].oom;
        fprintf(out, LABEL "%s after %s, never recovered\n", "", SIZE_TEXT(oom->size),
                TIME_TEXT(oom->t));
    }
}

static void print_left_live(FILE *out, const struct account *account, size_t most_blocks)
{
    fprintf(out, LABEL "%s %s, %s\n", "live at exit",
            COUNT_OF(account->left_live.count, "block", "blocks"),
            SIZE_TEXT(account->left_live.bytes));
    for (size_t i = 0; i < most_blocks && account->largest_left[i].size > 0; i++) {
        const struct event *block = &account->largest_left[i];
        fprintf(out, LABEL "%s at %#" PRIx64 ", allocated after %s\n", "", SIZE_TEXT(block->size),
                block->ptr, TIME_TEXT(block->t));
    }
}

static int bar_length(uint64_t part, uint64_t whole)
{
    return part ? (int)(((unsigned __int128)part * BAR_WIDTH + whole - 1) / whole) : 0;
}

static void print_bar(FILE *out, uint64_t solid, uint64_t dotted, uint64_t whole)
{
    int length = bar_length(size_max(solid, dotted), whole);
    fputs(length > 0 ? "  " : "", out);
    for (int i = 0; i < length; i++)
        fputc(i < bar_length(solid, whole) ? '#' : '.', out);
    fputc('\n', out);
}

static void print_timeline(FILE *out, const struct account *account)
{
    uint64_t top = size_max(account->peak_live.bytes, account->peak_held.bytes);
    fprintf(out, "\n    %12s %11s %11s %11s\n", "until", "least live", "most live", "most held");
    for (size_t which = 0; which < SERIES_STRETCHES; which++) {
        struct point stretch = series_stretch(&account->levels, which);
        fprintf(out, "    %12s %11s %11s %11s", TIME_TEXT(stretch.until),
                SIZE_TEXT(stretch.least_live), SIZE_TEXT(stretch.most_live),
                SIZE_TEXT(stretch.most_held));
        print_bar(out, stretch.most_live, stretch.most_held, top);
    }
}

static void print_histogram(FILE *out, const struct account *account)
{
    uint64_t most = 0;
    for (size_t i = 0; i < ACCOUNT_BINS; i++)
        most = size_max(most, account->bins[i].requests.count);
    fprintf(out, "\n    %12s %11s %11s %11s\n", "size up to", "allocations", "in all", "hits");
    for (size_t i = 0; i < ACCOUNT_BINS; i++) {
        const struct bin *bin = &account->bins[i];
        if (bin->requests.count == 0)
            continue;
        fprintf(out, "    %12s %11s %11s %11s",
                i + 1 < ACCOUNT_BINS ? SIZE_TEXT(account_bin_bound(i)) : "any larger",
                COUNT_TEXT(bin->requests.count), SIZE_TEXT(bin->requests.bytes),
                SHARE_TEXT(bin->hits, bin->pooled));
        print_bar(out, bin->requests.count, 0, most);
    }
}

static void print_copies(FILE *out, const struct account *account)
{
    static const char *const directions[DIRECTIONS] = {"other",     "to device", "to host",
                                                       "on device", "on host",   "to a peer"};
    bool any = false;
    for (size_t i = 0; i < (size_t)DIRECTIONS * HOST_MEMORIES; i++) {
        const struct copies *copies = &account->copies[i / HOST_MEMORIES][i % HOST_MEMORIES];
        if (copies->all.count == 0)
            continue;
        if (!any)
            fprintf(out, "\n    %12s %11s %11s %11s %11s %11s\n", "copies", "host memory", "count",
                    "in all", "time", "GB/s");
        any = true;
        fprintf(out, "    %12s %11s %11s %11s %11s %11.1f\n", directions[i / HOST_MEMORIES],
                event_host_memory_words[i % HOST_MEMORIES], COUNT_TEXT(copies->all.count),
                SIZE_TEXT(copies->all.bytes), TIME_TEXT(copies->time),
                copies->time ? (double)copies->timed_bytes / (double)copies->time : 0);
        if (copies->staged.count > 0)
            fprintf(out, "    %24s %11s %11s %11s\n", "of which staged",
                    COUNT_TEXT(copies->staged.count), SIZE_TEXT(copies->staged.bytes),
                    TIME_TEXT(copies->staged_time));
    }
}

void report_account(FILE *out, const struct account *account, enum report_depth depth)
{
    bool has_details = depth > REPORT_BRIEF;
    /* A few small staging buffers are no cause for tables. */
    bool is_slight = account->is_pinned && account->peak_live.bytes < 16 * MIB;
    bool has_tables = account->allocations > 0 && !is_slight;
    /* Below PyTorch's cache, a few frees and failures are only its flushes. */
    bool has_cache = tensors_are_seen(&account->tensors) && !tensors_are_blocks(&account->tensors);
    bool of_pooling = has_details || (account->hits > 0 && account->frees > (has_cache ? 100 : 0));
    if (is_slight && !has_details && account->failures.count == 0)
        return;
    print_title(out, account);
    print_tensors(out, &account->tensors, account->process->is_status);
    print_counts(out, account, of_pooling);
    print_spill(out, &account->spill, account->process->is_status);
    if (of_pooling && !account->is_summary)
        print_times(out, account);
    if (has_details || (account->failures.count > 0 && !account->tensors.failures))
        print_failures(out, account);
    if ((has_details || !has_cache) && !account->is_summary)
        print_left_live(out, account, has_details ? ACCOUNT_LARGEST_KEPT : 0);
    if (has_tables)
        report_holders(out, account, depth);
    if (has_tables && has_details && !account->process->is_status)
        print_timeline(out, account);
    if (has_tables && has_details && !account->is_summary)
        print_histogram(out, account);
    if (has_details)
        print_copies(out, account);
}
