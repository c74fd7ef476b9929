#include "base/settings.h"
#include "base/size.h"
#include "cli/common/host.h"
#include "cli/input/formats.h"
#include "cli/input/json_in.h"

enum {
    MOST_NESTING = 32
};

void format_log_clear(struct log_format *format)
{
    json_object_put(format->line);
    if (format->tokener)
        json_tokener_free(format->tokener);
}

/* A crash can leave nulls where the last lines were to be. */
static bool may_be_cut(struct line line, enum json_tokener_error error)
{
    char first = parse_trim(line.text).start[0];
    if (error == json_tokener_error_depth || (first != '{' && first != '\0'))
        return false;
    return error == json_tokener_continue || !line.has_end;
}

static enum parsed parse_object(struct log_format *format, struct line line,
                                struct message *problem)
{
    if (!format->tokener)
        format->tokener = host_must(json_tokener_new_ex(MOST_NESTING));
    json_object_put(format->line);
    json_tokener_reset(format->tokener);
    format->line = json_tokener_parse_ex(format->tokener, line.text.start, (int)line.text.length);
    enum json_tokener_error error = json_tokener_get_error(format->tokener);
    if (json_object_is_type(format->line, json_type_object) &&
        json_tokener_get_parse_end(format->tokener) == line.text.length)
        return PARSED_EVENT;

    if (error == json_tokener_error_depth)
        message_add(problem, "nested more than %d deep, the most that is read", MOST_NESTING);
    else if (error == json_tokener_success || parse_trim(line.text).start[0] != '{')
        message_add(problem, "not one JSON object");
    else if (error == json_tokener_continue)
        message_add(problem, "the line ends inside its JSON object");
    else
        message_add(problem, "not JSON: %s", json_tokener_error_desc(error));
    return may_be_cut(line, error) ? PARSED_CUT : PARSED_CORRUPT;
}

static uint8_t find_word(const char *const *words, struct span text)
{
    for (uint8_t value = 1; words[value]; value++)
        if (parse_is_word(text, words[value]))
            return value;
    return 0;
}

static bool read_list(struct log_format *format, json_object *value, const uint32_t **place)
{
    uint32_t *list = format->lists[format->lists_used++];
    size_t count = size_min(json_in_length(value), EVENT_MOST_FRAMES);
    for (size_t i = 0; i < count; i++) {
        uint64_t number = 0;
        if (!json_in_number(json_object_array_get_idx(value, i), UINT32_MAX, &number) || !number)
            return false;
        list[i] = (uint32_t)number;
    }
    list[count] = 0;
    *place = list;
    return json_object_is_type(value, json_type_array);
}

/* NULL, or else what the value should have been. */
static const char *read_field(struct log_format *format, const struct event_field *field,
                              json_object *value, void *place)
{
    uint64_t number = 0;
    bool is_string = json_object_is_type(value, json_type_string);
    switch (field->form) {
    case FORM_NUMBER:
        return json_in_number(value, UINT64_MAX, place) ? NULL : "a whole number from 0";
    case FORM_SMALL_NUMBER:
        if (!json_in_number(value, UINT32_MAX, &number))
            return "a whole number from 0 to 4294967295";
        *(uint32_t *)place = (uint32_t)number;
        return NULL;
    case FORM_ADDRESS:
        return parse_address(json_in_string(value), place) ? NULL : "a string such as \"0x7f00\"";
    case FORM_FLAG:
        *(bool *)place = json_object_get_boolean(value);
        return json_object_is_type(value, json_type_boolean) || (json_in_number(value, 1, &number))
                   ? NULL
                   : "true or false";
    case FORM_WORD:
        *(uint8_t *)place = find_word(field->words, json_in_string(value));
        return is_string ? NULL : "a string";
    case FORM_LIST:
        return read_list(format, value, (const uint32_t **)place)
                   ? NULL
                   : "a list of whole numbers from 1";
    default:
        *(const char **)place = json_in_string(value).start;
        return is_string ? NULL : "a string";
    }
}

/* json-c cuts a larger number down to the largest. */
static bool was_cut_down(const struct event_field *field, const void *place, struct span text)
{
    static const char largest[] = "18446744073709551615";
    return field->form == FORM_NUMBER && *(const uint64_t *)place == UINT64_MAX &&
           !memmem(text.start, text.length, largest, strlen(largest));
}

static enum parsed read_fields(struct log_format *format, struct span text, struct event *event,
                               struct message *problem)
{
    const struct event_layout *layout = &event_layouts[event->type];
    format->lists_used = 0;
    for (const struct event_field *field = layout->fields; field->name; field++) {
        json_object *value = json_object_object_get(format->line, field->name);
        void *place = (char *)event + field->offset;
        const char *expected = value ? read_field(format, field, value, place) : NULL;
        if (expected)
            message_add(problem, "\"%s\" is not %s", field->name, expected);
        else if (value && was_cut_down(field, place, text))
            message_add(problem, "\"%s\" does not fit in 64 bits", field->name);
        else if (!value && field->presence == FIELD_REQUIRED)
            message_add(problem, "this %s event has no \"%s\"", layout->name, field->name);
        if (problem->length > 0)
            return PARSED_CORRUPT;
    }
    if (event->device >= SETTINGS_MAX_DEVICES) {
        message_add(problem, "\"device\" is above %d", SETTINGS_MAX_DEVICES - 1);
        return PARSED_CORRUPT;
    }
    /* Memory of a kind that came after this version. */
    return event->kind ? PARSED_EVENT : PARSED_NOTHING;
}

static enum parsed check_format(json_object *start, struct message *problem)
{
    uint64_t format = 0;
    if (!json_in_number(json_object_object_get(start, "format"), UINT32_MAX, &format) ||
        format == 0)
        message_add(problem, "the start event has no \"format\" number");
    else if (format > EVENT_FORMAT)
        message_add(problem, "the log has format %u, and needs a newer gpupool", (unsigned)format);
    return problem->length > 0 ? PARSED_CORRUPT : PARSED_EVENT;
}

enum parsed format_log_parse(struct log_format *format, struct line line, struct event *event,
                             struct message *problem)
{
    enum parsed outcome = parse_object(format, line, problem);
    if (outcome != PARSED_EVENT)
        return outcome;
    struct span name = json_in_string(json_object_object_get(format->line, "event"));
    if (name.length == 0) {
        message_add(problem, "the line has no \"event\"");
        return PARSED_CORRUPT;
    }
    *event = (struct event){.kind = KIND_DEVICE};
    while (event->type < EVENT_TYPES && !parse_is_word(name, event_layouts[event->type].name))
        event->type++;
    if (event->type == EVENT_TYPES)
        return PARSED_NOTHING;
    if (event->type == EVENT_START && check_format(format->line, problem) != PARSED_EVENT)
        return PARSED_CORRUPT;
    if (event_is_failure(event))
        event->avoidable = event->in_initial = EVENT_NOT_KNOWN;
    return read_fields(format, line.text, event, problem);
}
