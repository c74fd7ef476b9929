#include "cli/report/page_data.h"

#include "base/size.h"
#include "cli/analysis/detail.h"
#include "cli/common/host.h"
#include "cli/common/json_out.h"
#include "cli/report/json.h"
#include "profile/verdict/framework.h"

/* For one account. A job of many gives each less, so that the page stays small. */
enum {
    MOST_STACKS = 2048, /* at a moment */
    MOST_SEGMENTS = 2048,
    MOST_PIECES = 8192, /* of a map; neighbouring blocks that are smaller are joined */
    LEAST_ROWS = 8,
    /* Beyond detail_thinning, for all but the account that the page opens at. */
    ACCOUNTS_FOR_EACH_THINNING = 16,
    MOST_THINNING = 256
};

/* Names and stacks are written once, and referred to by index. json-c keeps keys in their order. */
struct page_writer {
    const struct job *job;
    const struct account *lead;
    json_object *names;
    json_object *stacks; /* by their JSON, since ranks mostly have the same */

    /* For the account at hand. */
    size_t thinning;
    json_object *stacks_by_number;
};

static size_t index_in(json_object *table, const char *key)
{
    json_object *known = json_object_object_get(table, key);
    if (!known)
        known =
            json_out_put(table, key, json_out_count((uint64_t)json_object_object_length(table)));
    return json_object_get_uint64(known);
}

static json_object *name(struct page_writer *page, const char *text)
{
    return json_out_count(index_in(page->names, text));
}

static void append_numbers(json_object *list, const uint64_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        json_out_append(list, json_out_count(numbers[i]));
}

#define APPEND_NUMBERS(list, ...)                   \
    append_numbers(list, (uint64_t[]){__VA_ARGS__}, \
                   sizeof((uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t))

/* Its frames go outermost first: all of them, and the few that tell most. */
static void describe_stack(struct page_writer *page, json_object *object, struct stack stack)
{
    json_out_put(object, "line", name(page, stack_line(stack)));
    json_out_put(object, "library", name(page, stack_library(stack)));
    json_object *frames = json_out_put_array(object, "frames");
    json_object *brief = json_out_put_array(object, "brief");
    for (size_t i = stack.place_count; i-- > 0;) {
        const struct place *place = stack.places[i];
        json_out_append(frames, name(page, place->label));
        if (place == stack.blamed || place_is_telling(place, stack.blamed))
            json_out_append(brief, name(page, place->label));
    }
}

static size_t stack_index(struct page_writer *page, struct stacks *stacks, uint32_t number)
{
    OWNED char *key = host_format("%u", number);
    json_object *known = json_object_object_get(page->stacks_by_number, key);
    if (known)
        return json_object_get_uint64(known);
    json_object *stack = json_out_object();
    describe_stack(page, stack, stacks_find(stacks, number));
    size_t index =
        index_in(page->stacks,
                 host_must((void *)json_object_to_json_string_ext(stack, JSON_C_TO_STRING_PLAIN)));
    json_object_put(stack);
    json_out_put_count(page->stacks_by_number, key, index);
    return index;
}

/* Rows of stack, bytes and blocks. */
static json_object *holdings_of(struct page_writer *page, const struct holdings *holdings,
                                struct stacks *stacks)
{
    json_object *list = json_out_array();
    for (size_t i = 0; i < holdings->count && i * page->thinning < MOST_STACKS; i++) {
        const struct holding *holding = &holdings->of[i];
        uint64_t index = stack_index(page, stacks, holding->stack);
        APPEND_NUMBERS(list, index, holding->blocks.bytes, holding->blocks.count);
    }
    return list;
}

/* Rows of offset, length, live bytes, blocks, and the name of the largest block's holder. */
static void put_pieces(struct page_writer *page, json_object *segment, const struct row *row,
                       struct stacks *stacks, uint64_t least_piece)
{
    json_object *pieces = json_out_put_array(segment, "pieces");
    const struct placed *end = row->blocks + row->block_count;
    for (const struct placed *block = row->blocks; block < end;) {
        const struct placed *first = block;
        const struct placed *largest = block;
        struct tally live = {0};
        for (; block < end; block++) {
            if (block > first && block->address + block->size - first->address > least_piece)
                break;
            tally_count(&live, block->size);
            largest = block->size > largest->size ? block : largest;
        }
        APPEND_NUMBERS(pieces, first->address - row->segment->address,
                       block[-1].address + block[-1].size - first->address, live.bytes, live.count);
        json_out_append(pieces, name(page, stack_line(stacks_find(stacks, largest->stack))));
    }
}

static json_object *map_of(struct page_writer *page, const struct layout *layout,
                           struct stacks *stacks)
{
    uint64_t held = 0;
    struct tally left_out = {0};
    for (size_t i = 0; i < layout->row_count; i++)
        held += layout->rows[i].segment->size;

    json_object *map = json_out_object();
    json_object *segments = json_out_put_array(map, "segments");
    for (size_t i = 0; i < layout->row_count; i++) {
        const struct placed *range = layout->rows[i].segment;
        if (i >= MOST_SEGMENTS / page->thinning) {
            tally_count(&left_out, range->size);
            continue;
        }
        json_object *segment = json_out_append_object(segments);
        json_out_put_address(segment, "address", range->address);
        json_out_put_count(segment, "size", range->size);
        if (range->role != PLACED_SEGMENT)
            json_out_put_text(segment, "unpooled", event_kind_words[range->kind]);
        else if (range->is_tensor_cache)
            json_out_put_text(segment, "of", framework_name(FRAMEWORK_PYTORCH));
        put_pieces(page, segment, &layout->rows[i], stacks, held / (MOST_PIECES / page->thinning));
    }
    json_out_put_tally(json_out_put_object(map, "left_out"), left_out);
    return map;
}

static void put_holders(struct page_writer *page, json_object *object,
                        const struct account *account)
{
    const struct holders *holders = &account->holders;
    const struct moment *fatal = holders_at_last_open(holders, &account->failures);
    struct stacks *stacks = account->process->origin->stacks;
    size_t thinning = account == page->lead ? 1 : page->thinning;
    size_t most_rows = size_max(REPORT_JSON_ROWS / thinning, LEAST_ROWS);
    size_t most_failures = size_max(HOLDERS_MOST_FAILURES / thinning, 1);
    json_object *list = json_out_put_array(object, "holders");
    for (size_t i = 0; i < holders->moment_count; i++) {
        const struct moment *moment = &holders->moments[i];
        bool is_failure = moment->kind == AT_FAILURE;
        if (is_failure && moment != fatal && i + most_failures + 1 < holders->moment_count)
            continue;
        struct holdings holdings = holders_at(holders, moment);
        json_object *row =
            json_out_append(list, report_json_moment(moment, &holdings, stacks, most_rows));
        json_out_put(row, "stacks", holdings_of(page, &holdings, stacks));
        if (!is_failure || i + 2 == holders->moment_count)
            json_out_put(row, "map", map_of(page, &account->detail->layouts[moment->kind], stacks));
        free(holdings.of);
    }
    json_out_put(object, "busiest", report_json_busiest(account, most_rows));
}

static void put_levels(json_object *object, const char *title, const struct series *series)
{
    json_object *levels = json_out_put_array(object, title);
    for (size_t i = 0; i < series->count; i++) {
        const struct point *p = &series->points[i];
        APPEND_NUMBERS(levels, p->from, p->until - p->from, p->least_live, p->most_live,
                       p->most_held, p->live, p->held, p->failures);
    }
}

static void put_curves(struct page_writer *page, json_object *object, struct detail *detail)
{
    detail_thin(detail, page->thinning);
    put_levels(object, "levels", &detail->levels);
    put_levels(object, "on_host", &detail->spilled);
    json_object *copies = json_out_put_array(object, "copied");
    for (size_t i = 0; i < detail->copies.count; i++) {
        const struct point *p = &detail->copies.points[i];
        APPEND_NUMBERS(copies, p->from, p->to_device, p->to_host, p->elsewhere);
    }
}

/* Each slot is what was in use, cached and spare, and then pairs of a name and its bytes. */
static void put_bands(struct page_writer *page, json_object *object, const struct bands *bands)
{
    json_out_put_count(object, "slot_ns", (uint64_t)1 << bands->slot_log2);
    json_object *slots = json_out_put_array(object, "slots");
    for (const struct band_slot *slot = bands->slots; slot < bands->slots + bands->count; slot++) {
        json_object *row = json_out_append(slots, json_out_array());
        APPEND_NUMBERS(row, slot->in_use, slot->cached, slot->spare);
        for (size_t i = 0; i < BANDS_IN_A_SLOT && slot->largest[i].name; i++) {
            json_out_append(row, name(page, slot->largest[i].name));
            APPEND_NUMBERS(row, slot->largest[i].bytes);
        }
    }
}

static void extend_account(json_object *object, const struct account *account, void *data)
{
    struct page_writer *page = data;
    size_t accounts = page->job->account_count;
    size_t further = account == page->lead ? 0 : accounts / ACCOUNTS_FOR_EACH_THINNING;
    page->thinning = size_max(detail_thinning(accounts), size_min(further, MOST_THINNING));
    page->stacks_by_number = json_out_object();
    json_out_put_text(object, "command_line", account->process->origin->command);
    json_out_put_count(object, "thinning", page->thinning);
    put_curves(page, object, account->detail);
    put_bands(page, object, &account->detail->bands);
    put_holders(page, object, account);
    json_object_put(page->stacks_by_number);
}

/* Frees it too. */
static void print_keys(struct json_stream *stream, const char *title, json_object *table,
                       bool are_json)
{
    json_object_iter member;
    json_stream_open(stream, title, '[');
    json_object_object_foreachC(table, member)
    {
        if (are_json)
            json_stream_add_text(stream, NULL, member.key);
        else
            json_stream_add(stream, NULL, json_out_span(parse_span(member.key)));
    }
    json_stream_close(stream, ']');
    json_object_put(table);
}

void page_data_print(FILE *out, const struct job *job)
{
    struct page_writer page = {job, job_lead(job), json_out_object(), .stacks = json_out_object()};
    struct json_stream stream = {out, .is_in_page = true};
    json_stream_open(&stream, NULL, '{');
    report_json_run(&stream, job, (struct extension){extend_account, &page});
    print_keys(&stream, "names", page.names, false);
    print_keys(&stream, "stacks", page.stacks, true);
    json_stream_close(&stream, '}');
}
