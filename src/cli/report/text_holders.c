/* Who held an account's memory, for people. */
#include "cli/analysis/ranking.h"
#include "cli/common/host.h"
#include "cli/common/words.h"
#include "cli/report/text.h"

enum {
    MOST_ROWS = 8,
    MOST_FAILURES = 3
};

#define ROW "    %12s %11s %7s  %s\n"

static void print_row(FILE *out, struct tally blocks, struct tally all, bool by_count,
                      const char *name)
{
    if (by_count)
        fprintf(out, ROW, COUNT_TEXT(blocks.count), SIZE_TEXT(blocks.bytes),
                SHARE_TEXT(blocks.count, all.count), name);
    else
        fprintf(out, ROW, SIZE_TEXT(blocks.bytes), COUNT_TEXT(blocks.count),
                SHARE_TEXT(blocks.bytes, all.bytes), name);
}

static void print_ranking(FILE *out, const struct holdings *holdings, struct stacks *stacks,
                          enum ranking_order order, bool all)
{
    static const char *const headings[] = {[LINES_BY_BYTES] = "line",
                                           [LINES_BY_COUNT] = "line",
                                           [LIBRARIES_BY_BYTES] = "library",
                                           [LIBRARIES_BY_COUNT] = "library",
                                           [SCOPES_BY_BYTES] = "scope"};
    struct ranking ranking = ranking_of(holdings, stacks, order);
    bool by_count = ranking.is_by_count;
    if (ranking.count == 0)
        return;
    size_t shown = all || ranking.count <= MOST_ROWS + 1 ? ranking.count : MOST_ROWS;
    struct tally rest = {0};
    fprintf(out, ROW, by_count ? "allocations" : "live", by_count ? "in all" : "blocks", "share",
            headings[order]);
    for (size_t i = 0; i < ranking.count; i++) {
        if (i < shown)
            print_row(out, ranking.rows[i].blocks, holdings->all, by_count, ranking.rows[i].name);
        else
            tally_add(&rest, ranking.rows[i].blocks);
    }
    OWNED char *others = host_format("%s others", COUNT_TEXT(ranking.count - shown));
    if (shown < ranking.count)
        print_row(out, rest, holdings->all, by_count, others);
    free(ranking.rows);
}

void report_holdings(FILE *out, const struct holdings *holdings, struct stacks *stacks, bool all)
{
    if (stacks_are_whole(stacks))
        print_ranking(out, holdings, stacks, LINES_BY_BYTES, all);
    print_ranking(out, holdings, stacks, LIBRARIES_BY_BYTES, all);
    print_ranking(out, holdings, stacks, SCOPES_BY_BYTES, all);
}

bool report_knows_holders(const struct holdings *holdings)
{
    return holdings->count > 1 || (holdings->count == 1 && holdings->of[0].stack != 0);
}

static void print_title(FILE *out, const struct moment *moment, struct stacks *stacks)
{
    static const char *const titles[] = {"the peak", "a failure", "exit"};
    fprintf(out, "\n    holders at %s, after %s", titles[moment->kind], TIME_TEXT(moment->t));
    if (moment->kind != AT_FAILURE)
        return;
    fprintf(out, " (%s for %s", SIZE_TEXT(moment->oom.size),
            stack_line(stacks_find(stacks, moment->oom.stack)));
    if (moment->tries > 1)
        fprintf(out, ", %s times", COUNT_TEXT(moment->tries));
    fputc(')', out);
}

static void print_moments(FILE *out, const struct holders *holders, struct stacks *stacks, bool all)
{
    const struct moment *shown = NULL;
    uint64_t left_out = holders->failures_left_out;
    for (size_t i = 0; i < holders->moment_count; i++) {
        const struct moment *moment = &holders->moments[i];
        if (!all && moment->kind == AT_FAILURE && i + MOST_FAILURES + 1 < holders->moment_count) {
            left_out += moment->tries;
            continue;
        }
        print_title(out, moment, stacks);
        struct holdings holdings = holders_at(holders, moment);
        if (holdings.count == 0) {
            fputs(": none\n", out);
        } else if (shown && shown->changes == moment->changes) {
            fputs(": the same\n", out);
        } else {
            fputc('\n', out);
            report_holdings(out, &holdings, stacks, all);
        }
        free(holdings.of);
        shown = moment;
    }
    if (left_out > 0)
        fprintf(out, "\n    The holders at %s earlier %s are left out; --all shows the last %d.\n",
                COUNT_OF(left_out, "failure", "failures"), HOLDERS_MOST_FAILURES);
}

void report_holders(FILE *out, const struct holders *holders, struct stacks *stacks, bool all)
{
    if (!report_knows_holders(&holders->allocated))
        return;
    print_moments(out, holders, stacks, all);
    fputs("\n    allocating most often\n", out);
    print_ranking(out, &holders->allocated, stacks,
                  stacks_are_whole(stacks) ? LINES_BY_COUNT : LIBRARIES_BY_COUNT, all);
}
