/* One line of a log or of RMM's CSV, as an event. */
#pragma once

#include <json.h>

#include "base/message.h"
#include "cli/input/lines.h"
#include "profile/log/event.h"

enum parsed {
    PARSED_EVENT,
    PARSED_NOTHING, /* a line to skip */
    PARSED_CUT,     /* harmless as the last line, and corrupt as any other */
    PARSED_CORRUPT
};

/* For the last two outcomes, the functions below add the cause to `problem`. */

/* format_log.c. Starts as all zero. */
struct log_format {
    json_tokener *tokener;
    json_object *line;                        /* which the event's strings point into */
    uint32_t lists[2][EVENT_MOST_FRAMES + 1]; /* and its lists */
    size_t lists_used;
};

enum parsed format_log_parse(struct log_format *format, struct line line, struct event *event,
                             struct message *problem);
void format_log_clear(struct log_format *format);

/* format_csv.c */
struct csv_format {
    char separator;
    size_t columns;
    size_t action;
    size_t pointer;
    size_t size;
};

/* False where the line is no header. */
bool format_csv_header(struct csv_format *format, struct line line);

/* Times are not read: spreadsheets round them, and RMM's wrap at midnight. */
enum parsed format_csv_parse(const struct csv_format *format, struct line line, struct event *event,
                             struct message *problem);
