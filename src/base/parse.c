#include "base/parse.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/size.h"

/* No device and no wait comes near this, and sums of such values cannot overflow. */
static const double LARGEST_VALUE = 0x1p60;

static bool is_space(char c)
{
    return c == ' ' || (c >= '\t' && c <= '\r');
}

static int lower_case(char c)
{
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

struct span parse_trim(struct span text)
{
    while (text.length > 0 && is_space(text.start[0]))
        text = parse_skip(text, 1);
    while (text.length > 0 && is_space(text.start[text.length - 1]))
        text.length--;
    return text;
}

bool parse_split(struct span *rest, char separator, struct span *before)
{
    const char *cut = memchr(rest->start, separator, rest->length);
    if (!cut)
        return false;
    *before = (struct span){rest->start, (size_t)(cut - rest->start)};
    *rest = parse_skip(*rest, before->length + 1);
    return true;
}

bool parse_is_word(struct span text, const char *lower_case_word)
{
    text = parse_trim(text);
    if (text.length != strlen(lower_case_word))
        return false;
    for (size_t i = 0; i < text.length; i++)
        if (lower_case(text.start[i]) != lower_case_word[i])
            return false;
    return true;
}

/* Reads digits with at most one point from the front of `text`, and leaves it at the unit. */
static bool take_number(struct span *text, double *value)
{
    struct span rest = parse_trim(*text);
    long double digits = 0;
    long double divisor = 1;
    size_t digit_count = 0;
    bool past_point = false;
    for (; rest.length > 0; rest = parse_skip(rest, 1)) {
        char c = rest.start[0];
        if (c == '.' && !past_point) {
            past_point = true;
        } else if (c >= '0' && c <= '9') {
            digits = digits * 10 + (c - '0');
            divisor *= past_point ? 10 : 1;
            digit_count++;
        } else {
            break;
        }
    }
    if (digit_count == 0 || digit_count > 40)
        return false;
    *value = (double)(digits / divisor);
    *text = parse_trim(rest);
    return true;
}

static bool is_whole(double value)
{
    return value <= LARGEST_VALUE && value == (double)(uint64_t)value;
}

bool parse_decimal(struct span text, double *value)
{
    double number;
    if (!take_number(&text, &number) || text.length > 0)
        return false;
    *value = number;
    return true;
}

bool parse_count(struct span text, unsigned most, unsigned *count)
{
    double number;
    if (!parse_decimal(text, &number) || !is_whole(number) || number > most)
        return false;
    *count = (unsigned)number;
    return true;
}

bool parse_switch(struct span text, bool *on)
{
    static const char *const words[][2] = {
        {"off", "on"}, {"0", "1"}, {"false", "true"}, {"no", "yes"}};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++) {
        if (parse_is_word(text, words[i][0]) || parse_is_word(text, words[i][1])) {
            *on = parse_is_word(text, words[i][1]);
            return true;
        }
    }
    return false;
}

/* The nanoseconds in one unit, or zero where the text is not a unit. */
static uint64_t unit_length(struct span unit)
{
    static const struct {
        const char *name;
        uint64_t length;
    } units[] = {{"ms", MILLISECOND}, {"s", SECOND},        {"sec", SECOND},
                 {"m", 60 * SECOND},  {"min", 60 * SECOND}, {"h", 3600 * SECOND}};
    for (size_t i = 0; i < sizeof units / sizeof *units; i++)
        if (parse_is_word(unit, units[i].name))
            return units[i].length;
    return 0;
}

bool parse_time(struct span text, uint64_t *nanoseconds)
{
    double number;
    if (!take_number(&text, &number))
        return false;
    double unit = (double)unit_length(text);
    if ((unit == 0 && (text.length > 0 || number != 0)) || number * unit > LARGEST_VALUE)
        return false;
    *nanoseconds = (uint64_t)(number * unit);
    return true;
}

bool parse_address(struct span text, uint64_t *address)
{
    static const char digits[] = "0123456789abcdef";
    uint64_t value = 0;
    text = parse_trim(text);
    if (text.length < 3 || text.start[0] != '0' || lower_case(text.start[1]) != 'x')
        return false;
    for (size_t i = 2; i < text.length; i++) {
        const char *digit = memchr(digits, lower_case(text.start[i]), sizeof digits - 1);
        if (!digit || value >> 60)
            return false;
        value = value << 4 | (uint64_t)(digit - digits);
    }
    *address = value;
    return true;
}

/* The bytes in one unit, or zero where the text is not a unit. */
static size_t unit_size(struct span unit)
{
    static const char prefixes[] = {'k', 'm', 'g', 't'};
    if (parse_is_word(unit, "") || parse_is_word(unit, "b"))
        return 1;
    const char *prefix = memchr(prefixes, lower_case(unit.start[0]), sizeof prefixes);
    struct span rest = parse_skip(unit, 1);
    if (!prefix || !(rest.length == 0 || parse_is_word(rest, "b") || parse_is_word(rest, "i") ||
                     parse_is_word(rest, "ib")))
        return 0;
    return KIB << (10 * (prefix - prefixes));
}

bool parse_amount(struct span text, struct amount *amount)
{
    double number;
    if (!take_number(&text, &number))
        return false;
    if (parse_is_word(text, "%")) {
        if (number > 100)
            return false;
        *amount = (struct amount){.form = AMOUNT_PERCENT, .percent = number};
        return true;
    }
    size_t unit = unit_size(text);
    double bytes = number * (double)unit;
    /* "0.5" was meant as a share or lost its unit; half a byte is never what was wanted. */
    if (unit == 0 || bytes > LARGEST_VALUE || (unit == 1 && !is_whole(number)))
        return false;
    *amount = (struct amount){.form = AMOUNT_BYTES, .bytes = (size_t)bytes};
    return true;
}

int parse_descriptor_path(const char *path)
{
    static const char *const folders[] = {"/dev/fd/", "/proc/self/fd/"};
    unsigned number;
    if (strcmp(path, "/dev/stdout") == 0)
        return STDOUT_FILENO;
    if (strcmp(path, "/dev/stderr") == 0)
        return STDERR_FILENO;
    for (size_t i = 0; i < sizeof folders / sizeof *folders; i++)
        if (strncmp(path, folders[i], strlen(folders[i])) == 0 &&
            parse_count(parse_span(path + strlen(folders[i])), INT_MAX, &number))
            return (int)number;
    return -1;
}
