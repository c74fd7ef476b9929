/* Byte counts: units, overflow-safe arithmetic and readable text. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
#define SIZE_UNLIMITED SIZE_MAX

static inline size_t size_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t size_max(size_t a, size_t b)
{
    return a > b ? a : b;
}

/* For qsort. */
static inline int size_compare(size_t a, size_t b)
{
    return (a > b) - (a < b);
}

/* What is left of a total, or zero where more than that is used. */
static inline size_t size_left(size_t total, size_t used)
{
    return total > used ? total - used : 0;
}

/* Units are powers of two. */
static inline size_t size_round_down(size_t size, size_t unit)
{
    return size & ~(unit - 1);
}

/* A size too near SIZE_MAX to round is returned as it is; no device has that much. */
static inline size_t size_round_up(size_t size, size_t unit)
{
    return size > SIZE_MAX - unit ? size : size_round_down(size + unit - 1, unit);
}

size_t size_of_host_memory(void);

struct size_text {
    char text[32];
};

/* "512 B", "4 MiB", "1.07 GiB", whatever the locale. */
struct size_text size_format(size_t size);

/* For use as a printf argument: the text lives until the end of the full expression. */
#define SIZE_TEXT(size) (size_format(size).text)
