#include "profile/stacks/python_objects.h"

/* After each object's header come its length, its hash, and then a string's state or the bytes. */
enum {
    AFTER_HASH = 16
};

struct python_string python_string(const struct interpreter_layout *layout, const void *object)
{
    enum {
        WIDTH = 7,
        COMPACT = 8,
        ASCII = 16
    };
    size_t length = MEMBER(size_t, object, layout->object_header);
    unsigned state =
        MEMBER(unsigned, object, layout->object_header + AFTER_HASH) >> layout->string.kind_bit;
    size_t header = state & ASCII ? layout->string.ascii_header : layout->string.compact_header;
    const char *start = state & COMPACT ? (const char *)object + header
                                        : MEMBER(char *, object, layout->string.compact_header);
    return (struct python_string){{start ? start : "", length * (state & WIDTH)}, state & WIDTH};
}

struct span python_bytes(const struct interpreter_layout *layout, const void *object)
{
    return (struct span){(const char *)object + layout->object_header + AFTER_HASH,
                         MEMBER(size_t, object, layout->object_header)};
}

static void add_character(struct text *text, uint32_t code)
{
    bool is_one_byte = code < 0x80 || (code >= 0xdc80 && code <= 0xdcff);
    size_t length = is_one_byte ? 1 : 2 + (size_t)(code >= 0x800) + (size_t)(code >= 0x10000);
    char bytes[4];
    for (size_t i = length - 1; i > 0; i--, code >>= 6)
        bytes[i] = (char)(0x80 | (code & 0x3f));
    bytes[0] = (char)(is_one_byte ? code : 0xf00U >> length | code);
    text_add_bytes(text, bytes, length);
}

void python_add_string(struct text *text, struct python_string string)
{
    for (size_t at = 0; at < string.bytes.length; at += string.width) {
        uint32_t code = 0;
        memcpy(&code, string.bytes.start + at, string.width); /* little-endian */
        add_character(text, code);
    }
}

/*
 * CPython's own look-ups use caches and locks that belong to the GIL's holder. The formats are in
 * its Objects/lnotab_notes.txt for 3.10, and InternalDocs/code_objects.md since.
 */

static int64_t line_in_pairs(struct span table, int64_t line, size_t index)
{
    enum {
        NO_LINE = -128
    };
    for (size_t at = 0, end = 0; at + 1 < table.length; at += 2) {
        int8_t change = (int8_t)table.start[at + 1];
        line += change == NO_LINE ? 0 : change;
        end += (uint8_t)table.start[at];
        if (2 * index < end)
            return change == NO_LINE ? 0 : line;
    }
    return 0;
}

/* Six bits a byte, least first, with the sign in the lowest. */
static int64_t signed_number(struct span table, size_t at)
{
    int64_t number = 0;
    for (unsigned shift = 0; at < table.length && shift < 36; at++, shift += 6) {
        number |= (int64_t)(table.start[at] & 0x3f) << shift;
        if (!(table.start[at] & 0x40))
            break;
    }
    return number & 1 ? -(number >> 1) : number >> 1;
}

/* Only an entry's first byte has the top bit. It gives the form, and the instructions covered. */
static int64_t line_in_entries(struct span table, int64_t line, size_t index)
{
    enum {
        FIRST_WITH_SMALL_CHANGE = 10,
        FIRST_WITH_NUMBER = 13,
        NO_LINE = 15
    };
    for (size_t at = 0, end = 0; at < table.length; at++) {
        uint8_t first = (uint8_t)table.start[at];
        int form = first >> 3 & 15;
        if (!(first & 0x80))
            continue;
        if (form >= FIRST_WITH_SMALL_CHANGE && form < FIRST_WITH_NUMBER)
            line += form - FIRST_WITH_SMALL_CHANGE;
        else if (form >= FIRST_WITH_NUMBER && form < NO_LINE)
            line += signed_number(table, at + 1);
        end += (first & 7U) + 1;
        if (index < end)
            return form == NO_LINE ? 0 : line;
    }
    return 0;
}

uint32_t python_line(const struct interpreter_layout *layout, struct span table, int first_line,
                     size_t index)
{
    int64_t line =
        (layout->minor == 10 ? line_in_pairs : line_in_entries)(table, first_line, index);
    return line > 0 && line <= INT32_MAX ? (uint32_t)line : 0;
}
