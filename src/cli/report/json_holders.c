/* Who held an account's memory, for programs. */
#include "cli/analysis/holders.h"
#include "cli/common/host.h"
#include "cli/common/json_out.h"
#include "cli/report/json.h"

static void put_place(json_object *object, const struct place *place)
{
    json_out_put_text(object, "file", place ? place->symbol.file : NULL);
    json_out_put(object, "line",
                 place && place->symbol.file ? json_out_count(place->symbol.line) : NULL);
    json_out_put_text(object, "function", place ? place->symbol.function : NULL);
}

static json_object *ranking_as_json(const struct holdings *holdings, struct stacks *stacks,
                                    enum grouping order, size_t most_rows)
{
    json_object *list = json_out_array();
    struct ranking ranking = holdings_rank(holdings, stacks, order);
    for (size_t i = 0; i < ranking.count && i < most_rows; i++) {
        const struct rank *rank = &ranking.rows[i];
        struct stack stack = stacks_find(stacks, rank->stack);
        json_object *row = json_out_append_object(list);
        json_out_put_text(row, "name", rank->holder.name);
        if (order == LIBRARIES_BY_BYTES)
            json_out_put_text(row, "path", stack.caller ? stack.caller->binary.path : NULL);
        else if (order != SCOPES_BY_BYTES)
            put_place(row, stack.blamed);
        json_out_put_tally(row, (struct tally){rank->blocks, rank->holder.bytes});
        if (order != SCOPES_BY_BYTES)
            json_out_put(row, "reserved",
                         host_must(json_object_new_boolean(rank->holder.basis == BASIS_RESERVED)));
    }
    free(ranking.rows);
    return list;
}

static void put_request(json_object *object, const struct moment *moment, struct stacks *stacks)
{
    struct stack stack = stacks_find(stacks, moment->oom.stack);
    json_out_put_count(object, "size", moment->oom.size);
    json_out_put_count(object, "tries", moment->tries);
    json_out_put_text(object, "name", stack_line(stack));
    put_place(object, stack.blamed);
    json_out_put_text(object, "library", stack_library(stack));
    json_out_put_text(object, "scope", stack.scope);
}

json_object *report_json_moment(const struct moment *moment, const struct holdings *holdings,
                                struct stacks *stacks, size_t most_rows)
{
    json_object *row = json_out_object();
    json_out_put_text(row, "at", holders_moment_words[moment->kind]);
    json_out_put_count(row, "t", moment->t);
    json_out_put_tally(row, holdings->all);
    if (moment->kind == AT_FAILURE)
        put_request(json_out_put_object(row, "request"), moment, stacks);
    json_out_put(row, "lines",
                 stacks_are_whole(stacks)
                     ? ranking_as_json(holdings, stacks, LINES_BY_BYTES, most_rows)
                     : NULL);
    json_out_put(row, "libraries",
                 ranking_as_json(holdings, stacks, LIBRARIES_BY_BYTES, most_rows));
    json_out_put(row, "scopes", ranking_as_json(holdings, stacks, SCOPES_BY_BYTES, most_rows));
    return row;
}

json_object *report_json_busiest(const struct account *account, size_t most_rows)
{
    return ranking_as_json(&account->holders.allocated, account->process->origin->stacks,
                           LINES_BY_COUNT, account->is_summary ? 0 : most_rows);
}

void report_json_holders(json_object *object, const struct account *account)
{
    const struct holders *holders = &account->holders;
    json_object *list = json_out_put_array(object, "holders");
    for (size_t i = 0; i < holders->moment_count; i++) {
        struct holdings holdings = holders_at(holders, &holders->moments[i]);
        json_out_append(list,
                        report_json_moment(&holders->moments[i], &holdings,
                                           account->process->origin->stacks, REPORT_JSON_ROWS));
        free(holdings.of);
    }
    json_out_put(object, "busiest", report_json_busiest(account, REPORT_JSON_ROWS));
}
