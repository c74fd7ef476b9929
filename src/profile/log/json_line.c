#include "profile/log/json_line.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "profile/log/identity.h"

enum {
    LONGEST_COMMAND = 32 << 10
};

_Static_assert((LONGEST_COMMAND + sizeof(struct settings)) * TEXT_MOST_GROWTH < EVENT_LONGEST_LINE,
               "readers accept every start line");

static bool is_set(const struct event_field *field, const void *value)
{
    switch (field->form) {
    case FORM_NUMBER:
    case FORM_ADDRESS:
        return *(const uint64_t *)value;
    case FORM_SMALL_NUMBER:
        return *(const uint32_t *)value;
    case FORM_TEXT:
        return *(const char *const *)value;
    case FORM_LIST:
        return *(const uint32_t *const *)value;
    default:
        return *(const uint8_t *)value;
    }
}

static void add_list(struct text *text, const uint32_t *numbers)
{
    text_add(text, "[");
    for (; *numbers; numbers++) {
        text_add_decimal(text, *numbers);
        text_add(text, numbers[1] ? "," : "");
    }
    text_add(text, "]");
}

static void add_value(struct text *text, const struct event_field *field, const void *value)
{
    switch (field->form) {
    case FORM_NUMBER:
        text_add_decimal(text, *(const uint64_t *)value);
        break;
    case FORM_SMALL_NUMBER:
        text_add_decimal(text, *(const uint32_t *)value);
        break;
    case FORM_ADDRESS:
        text_add(text, "\"");
        text_add_hex(text, *(const uint64_t *)value);
        text_add(text, "\"");
        break;
    case FORM_FLAG:
        text_add(text, *(const bool *)value ? "true" : "false");
        break;
    case FORM_WORD:
        text_add(text, "\"");
        text_add(text, field->words[*(const uint8_t *)value]);
        text_add(text, "\"");
        break;
    case FORM_TEXT:
        text_add_json(text, parse_span(*(const char *const *)value));
        break;
    case FORM_LIST:
        add_list(text, *(const uint32_t *const *)value);
        break;
    }
}

static void open_line(struct text *text, const struct event *event)
{
    const struct event_layout *layout = &event_layouts[event->type];
    text_add(text, "{\"event\":\"");
    text_add(text, layout->name);
    text_add(text, "\"");
    for (const struct event_field *field = layout->fields; field->name; field++) {
        const void *value = (const char *)event + field->offset;
        if (field->presence == FIELD_IF_SET && !is_set(field, value))
            continue;
        text_add(text, ",\"");
        text_add_bytes(text, field->name, field->name_length);
        text_add(text, "\":");
        add_value(text, field, value);
    }
}

void json_line_add_event(struct text *text, const struct event *event)
{
    open_line(text, event);
    text_add(text, "}\n");
}

static void add_wall_time(struct text *text)
{
    struct timespec now;
    struct tm utc;
    char date[64];
    clock_gettime(CLOCK_REALTIME, &now);
    size_t length = strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &utc));
    snprintf(date + length, sizeof date - length, ".%06ldZ", now.tv_nsec / 1000);
    text_add_json(text, parse_span(date));
}

static void add_command(struct text *text)
{
    char *buffer = malloc(LONGEST_COMMAND);
    struct program program =
        buffer ? identity_program(buffer, LONGEST_COMMAND) : (struct program){0};
    text_add(text, "[");
    for (size_t i = 0; i < program.count; i++) {
        text_add(text, i > 0 ? "," : "");
        text_add_json(text, parse_span(program.words[i]));
    }
    text_add(text, "]");
    free(buffer);
}

static void add_settings(struct text *text, const struct settings *settings)
{
    for (const struct setting *setting = settings_table; setting->name; setting++) {
        text_add(text, setting == settings_table ? "{" : ",");
        text_add_json(text, parse_span(setting->name));
        text_add(text, ":");
        text_add_json(text, parse_span(settings_text(settings, setting)));
    }
    text_add(text, "}");
}

void json_line_add_start(struct text *text, const struct settings *settings, bool of_status)
{
    unsigned rank;
    open_line(text, &(struct event){.type = EVENT_START});
    text_add(text, ",\"format\":");
    text_add_decimal(text, EVENT_FORMAT);
    text_add(text, ",\"version\":\"" GPUPOOL_VERSION "\",\"time\":");
    add_wall_time(text);
    text_add(text, ",\"command\":");
    add_command(text);
    text_add(text, ",\"pid\":");
    text_add_decimal(text, (uint64_t)getpid());
    text_add(text, ",\"host\":");
    text_add_json(text, parse_span(identity_host().name));
    text_add(text, ",\"rank\":");
    if (identity_rank(&rank))
        text_add_decimal(text, rank);
    else
        text_add(text, "null");
    if (identity_local_rank(&rank)) {
        text_add(text, ",\"local_rank\":");
        text_add_decimal(text, rank);
    }
    text_add(text, of_status ? ",\"status\":true" : "");
    text_add(text, ",\"settings\":");
    add_settings(text, settings);
    text_add(text, "}\n");
}
