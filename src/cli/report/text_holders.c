/* Who held an account's memory, for people. */
#include "cli/analysis/holders.h"
#include "cli/common/host.h"
#include "cli/common/words.h"
#include "cli/report/text.h"
#include "profile/verdict/wording.h"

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
                          enum grouping order, bool all)
{
    static const char *const headings[] = {[LINES_BY_BYTES] = "line",
                                           [LINES_BY_COUNT] = "line",
                                           [LIBRARIES_BY_BYTES] = "library",
                                           [LIBRARIES_BY_COUNT] = "library",
                                           [SCOPES_BY_BYTES] = "scope"};
    struct ranking ranking = holdings_rank(holdings, stacks, order);
    bool by_count = grouping_is_by_count(order);
    if (ranking.count == 0)
        return;
    size_t shown = all || ranking.count <= MOST_ROWS + 1 ? ranking.count : MOST_ROWS;
    struct tally rest = {0};
    fprintf(out, ROW, by_count ? "allocations" : "live", by_count ? "in all" : "blocks", "share",
            headings[order]);
    for (size_t i = 0; i < ranking.count; i++) {
        const struct holder_row *holder = &ranking.rows[i].holder;
        struct tally blocks = {ranking.rows[i].blocks, holder->bytes};
        if (i >= shown) {
            tally_add(&rest, blocks);
            continue;
        }
        OWNED char *name =
            host_format("%s%s", holder->name,
                        holder->basis == BASIS_RESERVED && !by_count ? " (reserved)" : "");
        print_row(out, blocks, holdings->all, by_count, name);
    }
    OWNED char *others = host_format("%s others", COUNT_TEXT(ranking.count - shown));
    if (shown < ranking.count)
        print_row(out, rest, holdings->all, by_count, others);
    free(ranking.rows);
}

static void print_holdings(FILE *out, const struct holdings *holdings, struct stacks *stacks,
                           bool all)
{
    if (stacks_are_whole(stacks))
        print_ranking(out, holdings, stacks, LINES_BY_BYTES, all);
    print_ranking(out, holdings, stacks, LIBRARIES_BY_BYTES, all);
    print_ranking(out, holdings, stacks, SCOPES_BY_BYTES, all);
}

static bool knows_holders(const struct holdings *holdings)
{
    return holdings->count > 1 || (holdings->count == 1 && holdings->of[0].stack != 0);
}

static void print_title(FILE *out, const struct moment *moment, const struct account *account)
{
    static const char *const titles[] = {"at the peak", "at a failure", "at exit"};
    struct stacks *stacks = account->stacks;
    bool is_now = moment->kind == AT_EXIT && account->process->is_status;
    fprintf(out, "\n    holders %s, after %s", is_now ? "now" : titles[moment->kind],
            TIME_TEXT(moment->t));
    if (moment->kind != AT_FAILURE)
        return;
    fprintf(out, " (%s for %s", SIZE_TEXT(moment->oom.size),
            stack_line(stacks_find(stacks, moment->oom.stack)));
    if (moment->tries > 1)
        fprintf(out, ", %s times", COUNT_TEXT(moment->tries));
    fputc(')', out);
}

static void print_moments(FILE *out, const struct account *account, enum report_depth depth)
{
    const struct holders *holders = &account->holders;
    struct stacks *stacks = account->stacks;
    bool all = depth == REPORT_ALL || account->process->is_status;
    const struct moment *shown = NULL;
    uint64_t left_out = holders->failures_left_out;
    for (size_t i = 0; i < holders->moment_count; i++) {
        const struct moment *moment = &holders->moments[i];
        /* Python frees some tensors as it ends, and not others. */
        bool tells_little = moment->kind == AT_EXIT && account->process->ended &&
                            tensors_are_seen(&account->tensors) &&
                            !tensors_are_blocks(&account->tensors);
        if (depth == REPORT_BRIEF && (moment->kind == AT_FAILURE || tells_little))
            continue;
        if (!all && moment->kind == AT_FAILURE && i + MOST_FAILURES + 1 < holders->moment_count) {
            left_out += moment->tries;
            continue;
        }
        print_title(out, moment, account);
        struct holdings holdings = holders_at(holders, moment);
        if (holdings.count == 0) {
            fputs(": none\n", out);
        } else if (shown && shown->changes == moment->changes) {
            fputs(": the same\n", out);
        } else {
            fputc('\n', out);
            print_holdings(out, &holdings, stacks, all);
        }
        free(holdings.of);
        shown = moment;
    }
    if (left_out > 0 && depth > REPORT_BRIEF)
        fprintf(out, "\n    The holders at %s earlier %s are left out; --all shows the last %d.\n",
                COUNT_OF(left_out, "failure", "failures"), HOLDERS_MOST_FAILURES);
}

/* Those that the library named itself. False where it named none. */
static bool print_peak_lines(FILE *out, const struct tensor_account *tensors)
{
    static char buffer[VERDICT_LONGEST_TEXT];
    struct text text = TEXT_IN(buffer);
    wording_add_lines(&text, "    ", "at the peak, by line", &tensors->at_peak,
                      tensors->peak_in_use);
    if (text.length > 0)
        fprintf(out, "\n%s", text_end(&text));
    return text.length > 0;
}

void report_holders(FILE *out, const struct account *account, enum report_depth depth)
{
    const struct holders *holders = &account->holders;
    bool is_whole = stacks_are_whole(account->stacks);
    bool has_lines = !is_whole && print_peak_lines(out, &account->tensors);
    if (!knows_holders(&holders->allocated) || (has_lines && depth == REPORT_BRIEF))
        return;
    print_moments(out, account, depth);
    if (depth == REPORT_BRIEF || account->is_summary)
        return;
    fputs("\n    allocating most often\n", out);
    print_ranking(out, &holders->allocated, account->stacks,
                  is_whole ? LINES_BY_COUNT : LIBRARIES_BY_COUNT, depth == REPORT_ALL);
}
