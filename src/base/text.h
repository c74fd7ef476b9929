/* Text built in the caller's buffer, and the ways in which a user's bytes are kept harmless. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "base/parse.h"

/* What does not fit is left out. One byte is always kept for text_end. */
struct text {
    char *start;
    size_t length;
    size_t capacity;
};

#define TEXT_IN(array) ((struct text){(array), 0, sizeof(array)})

/* The most bytes that any of the escaping functions writes for one. */
enum {
    TEXT_MOST_GROWTH = 6
};

static inline void text_add_bytes(struct text *text, const char *bytes, size_t length)
{
    if (length >= text->capacity - text->length)
        return;
    memcpy(text->start + text->length, bytes, length);
    text->length += length;
}

static inline void text_add(struct text *text, const char *string)
{
    text_add_bytes(text, string, strlen(string));
}

static inline const char *text_end(struct text *text)
{
    text->start[text->length] = '\0';
    return text->start;
}

/* As printf. What does not fit is cut. */
__attribute__((format(printf, 2, 3))) void text_format(struct text *text, const char *format, ...);

void text_add_decimal(struct text *text, uint64_t number);
void text_add_hex(struct text *text, uint64_t number);

/* In quotes. Bytes that are not UTF-8 become U+FFFD. */
void text_add_json(struct text *text, struct span string);

/* For a terminal: control characters, and bytes that are not UTF-8, become \xNN. */
void text_add_printable(struct text *text, struct span string);

/* Printable, and quoted where need be so that a shell reads it back as one word. */
void text_add_shell_word(struct text *text, struct span word);

/* False of NULL. The lists end with a null, as ANY_OF's do. */
bool text_starts_with_any(const char *string, const char *const *prefixes);
bool text_holds_any(const char *string, const char *const *parts);

#define ANY_OF(...) ((const char *const[]){__VA_ARGS__, NULL})
