#include "cli/report/page_data.h"

#include "base/size.h"
#include "cli/analysis/detail.h"
#include "cli/common/host.h"
#include "cli/common/json_out.h"
#include "cli/report/json.h"

/* For one account. A job of many gives each less, so that the page stays small. */
enum {
    MOST_STACKS = 2048, /* at a moment */
    MOST_SEGMENTS = 2048,
    MOST_PIECES = 8192, /* of a map; neighbouring blocks that are smaller are joined */
    ACCOUNTS_IN_FULL = 4,
    MOST_THINNING = 16
};

/* Each is written once, and referred to by its index in the list. */
struct table {
    json_object *list;
    json_object *indexes;
};

struct page {
    size_t thinning;
    struct table names;
    struct table stacks;
};

static bool find(const struct table *table, const char *key, size_t *index)
{
    json_object *known = json_object_object_get(table->indexes, key);
    *index = known ? json_object_get_uint64(known) : json_object_array_length(table->list);
    if (!known)
        json_out_put_count(table->indexes, key, *index);
    return known;
}

static json_object *name(struct page *page, const char *text)
{
    size_t index;
    if (!find(&page->names, text, &index))
        json_out_append(page->names.list, json_out_span(parse_span(text)));
    return json_out_count(index);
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
static void describe_stack(struct page *page, json_object *object, struct stack stack)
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

static size_t stack_index(struct page *page, struct stacks *stacks, uint32_t number)
{
    OWNED char *key = host_format("%p %u", (void *)stacks, number);
    size_t index;
    if (!find(&page->stacks, key, &index))
        describe_stack(page, json_out_append_object(page->stacks.list),
                       stacks_find(stacks, number));
    return index;
}

/* Rows of stack, bytes and blocks. */
static json_object *holdings_of(struct page *page, const struct holdings *holdings,
                                struct stacks *stacks)
{
    json_object *list = json_out_array();
    for (size_t i = 0; i < size_min(holdings->count, MOST_STACKS / page->thinning); i++) {
        const struct holding *holding = &holdings->of[i];
        uint64_t index = stack_index(page, stacks, holding->stack);
        APPEND_NUMBERS(list, index, holding->blocks.bytes, holding->blocks.count);
    }
    return list;
}

/* Rows of offset, length, live bytes, blocks, and the name of the largest block's holder. */
static void put_pieces(struct page *page, json_object *segment, const struct row *row,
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

static json_object *map_of(struct page *page, const struct layout *layout, struct stacks *stacks)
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
        put_pieces(page, segment, &layout->rows[i], stacks, held / (MOST_PIECES / page->thinning));
    }
    json_out_put_tally(json_out_put_object(map, "left_out"), left_out);
    return map;
}

static void extend_moments(struct page *page, json_object *list, const struct account *account)
{
    const struct holders *holders = &account->holders;
    struct stacks *stacks = account->process->origin->stacks;
    for (size_t i = 0; i < holders->moment_count; i++) {
        const struct moment *moment = &holders->moments[i];
        json_object *object = json_object_array_get_idx(list, i);
        json_out_put(object, "stacks", holdings_of(page, &moment->holdings, stacks));
        if (moment->kind != AT_FAILURE || i + 2 == holders->moment_count)
            json_out_put(object, "map",
                         map_of(page, &account->detail->layouts[moment->kind], stacks));
    }
}

static void put_curves(struct page *page, json_object *object, struct detail *detail)
{
    json_object *levels = json_out_put_array(object, "levels");
    json_object *copies = json_out_put_array(object, "copied");
    series_shrink(&detail->levels, SERIES_MOST_POINTS / page->thinning);
    series_shrink(&detail->copies, SERIES_MOST_POINTS / page->thinning);
    for (size_t i = 0; i < detail->levels.count; i++) {
        const struct point *p = &detail->levels.points[i];
        APPEND_NUMBERS(levels, p->from, p->until - p->from, p->least_live, p->most_live,
                       p->most_held, p->live, p->held, p->failures);
    }
    for (size_t i = 0; i < detail->copies.count; i++) {
        const struct point *p = &detail->copies.points[i];
        APPEND_NUMBERS(copies, p->from, p->to_device, p->to_host, p->elsewhere);
    }
}

static void extend_account(json_object *object, const struct account *account, void *data)
{
    const struct origin *origin = account->process->origin;
    json_out_put_text(object, "process_name", origin->label);
    json_out_put_text(object, "command_line", origin->command);
    put_curves(data, object, account->detail);
    extend_moments(data, json_object_object_get(object, "holders"), account);
}

json_object *page_data(const struct job *job)
{
    struct page page = {size_min(1 + job->account_count / (ACCOUNTS_IN_FULL + 1), MOST_THINNING),
                        {json_out_array(), json_out_object()},
                        {json_out_array(), json_out_object()}};
    json_object *data = report_json_value(job, (struct extension){extend_account, &page});
    json_out_put(data, "names", page.names.list);
    json_out_put(data, "stacks", page.stacks.list);
    json_object_put(page.names.indexes);
    json_object_put(page.stacks.indexes);
    return data;
}
