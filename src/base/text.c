#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/size.h"

#define NOT_UTF8 UINT32_MAX

static const char hex_digits[] = "0123456789abcdef";

void text_format(struct text *text, const char *format, ...)
{
    size_t room = text->capacity - text->length;
    va_list arguments;
    va_start(arguments, format);
    int wanted = vsnprintf(text->start + text->length, room, format, arguments);
    va_end(arguments);
    text->length += wanted > 0 ? size_min((size_t)wanted, room - 1) : 0;
}

static inline void add_number(struct text *text, uint64_t number, unsigned base)
{
    char digits[20];
    char *first = digits + sizeof digits;
    do
        *--first = hex_digits[number % base];
    while ((number /= base) > 0);
    text_add_bytes(text, first, (size_t)(digits + sizeof digits - first));
}

void text_add_decimal(struct text *text, uint64_t number)
{
    add_number(text, number, 10);
}

void text_add_hex(struct text *text, uint64_t number)
{
    text_add(text, "0x");
    add_number(text, number, 16);
}

struct character {
    struct span bytes;
    uint32_t code;
};

static struct character first_character(struct span text)
{
    static const uint32_t least_of_length[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text.start;
    const struct character stray = {{text.start, 1}, NOT_UTF8};
    if (bytes[0] < 0x80)
        return (struct character){stray.bytes, bytes[0]};
    size_t length = (size_t)__builtin_clz(~((unsigned)bytes[0] << 24));
    if (length < 2 || length > 4 || length > text.length)
        return stray;
    uint32_t code = bytes[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if (bytes[i] >> 6 != 2)
            return stray;
        code = code << 6 | (bytes[i] & 0x3fU);
    }
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    if (code < least_of_length[length] || code > 0x10ffff || surrogate)
        return stray;
    return (struct character){{text.start, length}, code};
}

static bool take_character(struct span *rest, struct character *character)
{
    if (rest->length == 0)
        return false;
    *character = first_character(*rest);
    rest->start += character->bytes.length;
    rest->length -= character->bytes.length;
    return true;
}

/* Besides the controls: the line separators, and the marks that reverse what follows them. */
static bool is_printable(uint32_t code)
{
    return code >= ' ' && code != NOT_UTF8 && !(code >= 0x7f && code <= 0x9f) &&
           !(code >= 0x2028 && code <= 0x202e) && !(code >= 0x2066 && code <= 0x2069);
}

static void add_escape(struct text *text, const char *prefix, uint32_t value, int digits)
{
    text_add(text, prefix);
    while (digits-- > 0)
        text_add_bytes(text, &hex_digits[value >> (4 * digits) & 15], 1);
}

void text_add_json(struct text *text, struct span string)
{
    text_add(text, "\"");
    for (struct character next; take_character(&string, &next);) {
        if (next.code == '"' || next.code == '\\')
            text_add(text, "\\");
        if (is_printable(next.code))
            text_add_bytes(text, next.bytes.start, next.bytes.length);
        else
            add_escape(text, "\\u", next.code == NOT_UTF8 ? 0xfffd : next.code, 4);
    }
    text_add(text, "\"");
}

static void add_printable_character(struct text *text, struct character character)
{
    if (is_printable(character.code)) {
        text_add_bytes(text, character.bytes.start, character.bytes.length);
        return;
    }
    for (size_t i = 0; i < character.bytes.length; i++)
        add_escape(text, "\\x", (unsigned char)character.bytes.start[i], 2);
}

void text_add_printable(struct text *text, struct span string)
{
    for (struct character next; take_character(&string, &next);)
        add_printable_character(text, next);
}

static bool needs_no_quotes(uint32_t code)
{
    return code > 0 && code < 0x80 &&
           strchr("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%",
                  (int)code);
}

void text_add_shell_word(struct text *text, struct span word)
{
    bool plain = word.length > 0;
    bool printable = true;
    struct character next;
    for (struct span rest = word; take_character(&rest, &next);) {
        plain &= needs_no_quotes(next.code);
        printable &= is_printable(next.code);
    }
    if (!plain)
        text_add(text, printable ? "'" : "$'");
    while (take_character(&word, &next)) {
        if (next.code == '\'')
            text_add(text, printable ? "'\\''" : "\\'");
        else if (next.code == '\\' && !printable)
            text_add(text, "\\\\");
        else
            add_printable_character(text, next);
    }
    if (!plain)
        text_add(text, "'");
}

bool text_starts_with_any(const char *string, const char *const *prefixes)
{
    for (; string && *prefixes; prefixes++)
        if (strncmp(string, *prefixes, strlen(*prefixes)) == 0)
            return true;
    return false;
}

bool text_holds_any(const char *string, const char *const *parts)
{
    for (; string && *parts; parts++)
        if (strstr(string, *parts))
            return true;
    return false;
}
