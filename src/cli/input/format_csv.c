#include "cli/input/formats.h"
#include "cli/input/spreadsheet.h"

enum {
    MOST_COLUMNS = 64
};

struct csv_row {
    size_t count;
    struct span cells[MOST_COLUMNS];
    bool quote_is_open;
};

static struct span unquote(struct span cell)
{
    cell = parse_trim(cell);
    if (cell.length >= 2 && cell.start[0] == '"' && cell.start[cell.length - 1] == '"')
        return parse_trim((struct span){cell.start + 1, cell.length - 2});
    return cell;
}

/* No cell that we read can hold a quote, so doubled ones are left as they are. */
static void split(struct csv_row *row, struct span text, char separator)
{
    const char *start = text.start;
    const char *end = text.start + text.length;
    row->count = 0;
    row->quote_is_open = false;
    for (const char *next = start; next <= end && row->count < MOST_COLUMNS; next++) {
        if (next == end || (*next == separator && !row->quote_is_open)) {
            row->cells[row->count++] = unquote((struct span){start, (size_t)(next - start)});
            start = next + 1;
        } else if (*next == '"') {
            row->quote_is_open = !row->quote_is_open;
        }
    }
}

/* False unless just one column has the name. */
static bool find_column(const struct csv_row *row, const char *name, size_t *column)
{
    size_t found = 0;
    for (size_t i = 0; i < row->count; i++) {
        if (parse_is_word(row->cells[i], name)) {
            *column = i;
            found++;
        }
    }
    return found == 1;
}

static size_t filled_cells(const struct csv_row *row)
{
    size_t count = row->count;
    while (count > 0 && row->cells[count - 1].length == 0)
        count--;
    return count;
}

bool format_csv_header(struct csv_format *format, struct line line)
{
    for (const char *separator = ",;\t|"; *separator; separator++) {
        struct csv_row row;
        split(&row, line.text, *separator);
        *format = (struct csv_format){*separator, .columns = filled_cells(&row)};
        if (find_column(&row, "action", &format->action) &&
            find_column(&row, "pointer", &format->pointer) &&
            find_column(&row, "size", &format->size))
            return true;
    }
    return false;
}

static enum parsed refuse(struct message *problem, const char *column, struct span cell,
                          const char *cause)
{
    message_add(problem, "%s \"", column);
    message_add_user_text(problem, cell.start, cell.length);
    message_add(problem, "\" %s", cause);
    return PARSED_CORRUPT;
}

static enum parsed read_row(const struct csv_format *format, const struct csv_row *row,
                            struct event *event, struct message *problem)
{
    struct span action = row->cells[format->action];
    struct span pointer = row->cells[format->pointer];
    struct span size = row->cells[format->size];
    *event = (struct event){.kind = KIND_DEVICE};
    if (parse_is_word(action, "allocate"))
        event->type = EVENT_ALLOC;
    else if (parse_is_word(action, "free"))
        event->type = EVENT_FREE;
    else if (parse_is_word(action, "allocate failure"))
        event->type = EVENT_OOM;
    else if (parse_is_word(action, "action"))
        return PARSED_NOTHING; /* the header again, where files have been joined */
    else
        return refuse(problem, "Action", action, "is not allocate, free or allocate failure");

    const char *trouble = spreadsheet_whole_number(size, format->separator, &event->size);
    if (trouble)
        return refuse(problem, "Size", size, trouble);
    bool is_null = parse_is_word(pointer, "(nil)") || parse_is_word(pointer, "0");
    if (event->type == EVENT_OOM)
        return PARSED_EVENT;
    if (!is_null && !parse_address(pointer, &event->ptr))
        return refuse(problem, "Pointer", pointer, "is not an address such as 0x7f00");
    return event->ptr ? PARSED_EVENT : PARSED_NOTHING;
}

enum parsed format_csv_parse(const struct csv_format *format, struct line line, struct event *event,
                             struct message *problem)
{
    struct csv_row row;
    split(&row, line.text, format->separator);
    size_t filled = filled_cells(&row);
    if (filled == 0)
        return PARSED_NOTHING;
    bool is_short = row.count < format->columns || (!line.has_end && filled < format->columns);
    if (row.quote_is_open)
        message_add(problem, "a quote is not closed");
    else if (is_short || filled > format->columns)
        message_add(problem, "the row has %zu cells, and the header %zu", filled, format->columns);
    else
        return read_row(format, &row, event, problem);
    return filled > format->columns ? PARSED_CORRUPT : PARSED_CUT;
}
