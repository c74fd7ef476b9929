/* The values that users type: sizes, times, switches and numbers. The locale plays no part. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* A stretch of text that need not end in a null. */
struct span {
    const char *start;
    size_t length;
};

/* Bytes, a share of something not yet known, or the setting's own word such as "auto". */
struct amount {
    enum {
        AMOUNT_BYTES,
        AMOUNT_PERCENT,
        AMOUNT_WORD
    } form;
    size_t bytes;
    double percent;
};

static inline struct span parse_span(const char *string)
{
    return (struct span){string, strlen(string)};
}

static inline struct span parse_skip(struct span text, size_t count)
{
    return (struct span){text.start + count, text.length - count};
}

struct span parse_trim(struct span text);

/* Cuts `rest` at its first separator and gives the part before it. False where there is none. */
bool parse_split(struct span *rest, char separator, struct span *before);

/* Each ignores white space and letter case, and leaves its output alone when it returns false. */
bool parse_is_word(struct span text, const char *lower_case_word);
bool parse_decimal(struct span text, double *value);
bool parse_count(struct span text, unsigned most, unsigned *count);
bool parse_switch(struct span text, bool *on);
bool parse_time(struct span text, uint64_t *nanoseconds);
bool parse_address(struct span text, uint64_t *address);
bool parse_amount(struct span text, struct amount *amount);

/* The descriptor that a path such as /dev/stderr or /dev/fd/3 names, or -1. */
int parse_descriptor_path(const char *path);
