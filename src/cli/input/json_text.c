/*
 * json-c's strict mode differs by version. 0.18 refuses a string with a control character, and by
 * mistake one with any byte beyond ASCII; 0.16 cuts a huge number down to 64 bits. So strict mode
 * judges a copy without such bytes, and the values then come from the text itself.
 */
#include "cli/input/json_text.h"

#include <ctype.h>

#include "cli/common/host.h"

struct survey {
    char *plain; /* NULL where the text is plain already */
    bool has_huge_number;
};

/* The stand-in is harmless in a string, and an error anywhere else. */
static void mask(struct survey *survey, struct span text, size_t at)
{
    if (!survey->plain)
        survey->plain = memcpy(host_must(malloc(text.length)), text.start, text.length);
    survey->plain[at] = '?';
}

/* Each of these two takes the position of the first byte, and gives that of the last. */

static size_t pass_string(struct survey *survey, struct span text, size_t at)
{
    for (at++; at < text.length && text.start[at] != '"'; at++) {
        unsigned char byte = (unsigned char)text.start[at];
        if (byte == '\\')
            at++;
        else if (byte > 0x7f || (byte > 0 && byte < ' '))
            mask(survey, text, at);
    }
    return at;
}

static size_t pass_number(struct survey *survey, struct span text, size_t first)
{
    const char *furthest =
        text.start[first] == '-' ? "-9223372036854775808" : "18446744073709551615";
    bool is_whole = true;
    size_t end = first + 1;
    for (; end < text.length; end++) {
        char letter = text.start[end];
        if (isdigit((unsigned char)letter))
            continue;
        if (letter != '.' && letter != '+' && letter != '-' && letter != 'e' && letter != 'E')
            break;
        is_whole = false;
    }
    size_t length = end - first;
    if (is_whole && length >= strlen(furthest))
        survey->has_huge_number |=
            length > strlen(furthest) || memcmp(text.start + first, furthest, length) > 0;
    return end - 1;
}

static struct survey survey_of(struct span text)
{
    struct survey survey = {0};
    for (size_t at = 0; at < text.length; at++) {
        char letter = text.start[at];
        if (letter == '"')
            at = pass_string(&survey, text, at);
        else if (letter == '-' || isdigit((unsigned char)letter))
            at = pass_number(&survey, text, at);
        else if (letter == '\'') /* some versions take a key in single quotes */
            mask(&survey, text, at);
    }
    return survey;
}

static struct json_text parse(json_tokener *tokener, const char *start, size_t length, int flags)
{
    json_tokener_reset(tokener);
    json_tokener_set_flags(tokener, flags);
    json_object *value = json_tokener_parse_ex(tokener, start, (int)length);
    if (json_tokener_get_parse_end(tokener) != length) {
        json_object_put(value);
        value = NULL;
    }
    return (struct json_text){value, .error = json_tokener_get_error(tokener)};
}

struct json_text json_text_parse(json_tokener *tokener, struct span text)
{
    struct survey survey = survey_of(text);
    bool is_masked = survey.plain;
    struct json_text judged = {NULL, json_tokener_error_parse_number, true};
    if (!survey.has_huge_number)
        judged =
            parse(tokener, is_masked ? survey.plain : text.start, text.length, JSON_TOKENER_STRICT);
    free(survey.plain);
    if (!is_masked || !judged.value)
        return judged;
    json_object_put(judged.value);
    return parse(tokener, text.start, text.length, 0);
}
