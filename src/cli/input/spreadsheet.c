#include "cli/input/spreadsheet.h"

#include <ctype.h>

#define NOT_WHOLE "is not a whole number of bytes"

enum {
    MOST_RUNS = 8
};

/* Runs of digits, each but the first after a mark. */
struct numeral {
    size_t count;
    struct span runs[MOST_RUNS];
    char marks[MOST_RUNS];
    bool has_exponent;
    unsigned exponent;
};

/* Gives its length. Spaces, no-break spaces and apostrophes only ever group, so they are as one. */
static size_t read_mark(struct span text, char *mark)
{
    static const char *const marks[] = {".", ",", " ", "'", "\xa0", "\u00a0", "\u202f", "\u2019"};
    for (size_t i = 0; i < sizeof marks / sizeof *marks; i++) {
        size_t length = strlen(marks[i]);
        if (length <= text.length && memcmp(text.start, marks[i], length) == 0) {
            *mark = marks[i < 2 ? i : 2][0];
            return length;
        }
    }
    return 0;
}

static bool read_numeral(struct span text, struct numeral *numeral)
{
    *numeral = (struct numeral){0};
    for (char mark = 0; numeral->count < MOST_RUNS;) {
        size_t digits = 0;
        while (digits < text.length && isdigit((unsigned char)text.start[digits]))
            digits++;
        if (digits == 0)
            return false;
        numeral->marks[numeral->count] = mark;
        numeral->runs[numeral->count++] = (struct span){text.start, digits};
        text = parse_skip(text, digits);
        size_t length = read_mark(text, &mark);
        if (length == 0)
            break;
        text = parse_skip(text, length);
    }
    if (text.length < 2 || tolower((unsigned char)text.start[0]) != 'e')
        return text.length == 0;
    numeral->has_exponent = true;
    return parse_count(parse_skip(text, text.start[1] == '+' ? 2 : 1), 19, &numeral->exponent);
}

static bool is_all_zeros(struct span digits)
{
    while (digits.length > 0 && digits.start[0] == '0')
        digits = parse_skip(digits, 1);
    return digits.length == 0;
}

static bool are_thousands(const struct numeral *numeral, size_t count)
{
    for (size_t i = 1; i < count; i++)
        if (numeral->runs[i].length != 3 || numeral->marks[i] != numeral->marks[1])
            return false;
    return count == 1 || (numeral->runs[0].length <= 3 && numeral->runs[0].start[0] != '0');
}

static const char *append_digits(struct span digits, uint64_t *number)
{
    for (size_t i = 0; i < digits.length; i++)
        if (__builtin_mul_overflow(*number, 10, number) ||
            __builtin_add_overflow(*number, digits.start[i] - '0', number))
            return "is too large";
    return NULL;
}

static const char *read_scientific(const struct numeral *numeral, uint64_t *number)
{
    struct span fraction = numeral->count > 1 ? numeral->runs[1] : parse_span("");
    if (fraction.length < numeral->exponent)
        return "may have been rounded by a spreadsheet; use the original file";
    if (numeral->count > 2 || !is_all_zeros(parse_skip(fraction, numeral->exponent)))
        return NOT_WHOLE;
    const char *trouble = append_digits(numeral->runs[0], number);
    return trouble ? trouble
                   : append_digits((struct span){fraction.start, numeral->exponent}, number);
}

const char *spreadsheet_whole_number(struct span cell, char separator, uint64_t *number)
{
    struct numeral numeral;
    *number = 0;
    if (!read_numeral(cell, &numeral))
        return NOT_WHOLE;
    if (numeral.has_exponent)
        return read_scientific(&numeral, number);

    size_t last = numeral.count - 1;
    char mark = numeral.marks[last];
    bool may_be_grouped = are_thousands(&numeral, numeral.count);
    bool may_have_decimals = last > 0 && mark != ' ' && is_all_zeros(numeral.runs[last]) &&
                             are_thousands(&numeral, last) &&
                             (last == 1 || mark != numeral.marks[1]);
    if (may_be_grouped && may_have_decimals) {
        if (separator != ',')
            return "could have decimals or thousands; save the column as plain digits";
        may_be_grouped = mark == ',';
    }
    if (!may_be_grouped && !may_have_decimals)
        return NOT_WHOLE;
    const char *trouble = NULL;
    for (size_t i = 0; !trouble && i < (may_be_grouped ? numeral.count : last); i++)
        trouble = append_digits(numeral.runs[i], number);
    return trouble;
}
