/* Who held an account's memory, for programs. */
#include "cli/analysis/ranking.h"
#include "cli/common/host.h"
#include "cli/common/json_out.h"
#include "cli/report/json.h"

enum {
    MOST_ROWS = 100
};

static void put_place(json_object *object, const struct place *place)
{
    json_out_put_text(object, "file", place ? place->symbol.file : NULL);
    json_out_put(object, "line",
                 place && place->symbol.file ? json_out_count(place->symbol.line) : NULL);
    json_out_put_text(object, "function", place ? place->symbol.function : NULL);
}

static json_object *ranking_as_json(const struct holdings *holdings, struct stacks *stacks,
                                    enum ranking_order order)
{
    json_object *list = json_out_array();
    struct ranking ranking = ranking_of(holdings, stacks, order);
    for (size_t i = 0; i < ranking.count && i < MOST_ROWS; i++) {
        const struct holder *holder = &ranking.rows[i];
        json_object *row = json_out_append_object(list);
        json_out_put_text(row, "name", holder->name);
        if (order == LIBRARIES_BY_BYTES)
            json_out_put_text(row, "path", holder->module ? holder->module->binary.path : NULL);
        else if (order != SCOPES_BY_BYTES)
            put_place(row, holder->place);
        json_out_put_tally(row, holder->blocks);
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

void report_json_holders(json_object *object, const struct account *account)
{
    const struct holders *holders = &account->holders;
    struct stacks *stacks = account->process->origin->stacks;
    json_object *list = json_out_put_array(object, "holders");
    for (size_t i = 0; i < holders->moment_count; i++) {
        const struct moment *moment = &holders->moments[i];
        json_object *row = json_out_append_object(list);
        json_out_put_text(row, "at", holders_moment_words[moment->kind]);
        json_out_put_count(row, "t", moment->t);
        json_out_put_tally(row, moment->holdings.all);
        if (moment->kind == AT_FAILURE)
            put_request(json_out_put_object(row, "request"), moment, stacks);
        json_out_put(row, "lines",
                     stacks_are_whole(stacks)
                         ? ranking_as_json(&moment->holdings, stacks, LINES_BY_BYTES)
                         : NULL);
        json_out_put(row, "libraries",
                     ranking_as_json(&moment->holdings, stacks, LIBRARIES_BY_BYTES));
        json_out_put(row, "scopes", ranking_as_json(&moment->holdings, stacks, SCOPES_BY_BYTES));
    }
    json_out_put(object, "busiest", ranking_as_json(&holders->allocated, stacks, LINES_BY_COUNT));
}
