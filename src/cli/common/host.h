/* Memory and text for the command, which, unlike the library, ends when the host has no memory. */
#pragma once

#include <stdbool.h>
#include <stdlib.h>

#include "base/message.h"
#include "base/text.h"

_Noreturn void host_out_of_memory(void);

/* For a step that can fail only for want of memory. */
static inline void host_require(bool succeeded)
{
    if (!succeeded)
        host_out_of_memory();
}

/* Passes on what an allocator gave. */
static inline void *host_must(void *memory)
{
    host_require(memory);
    return memory;
}

#define HOST_NEW(type) ((type *)host_must(calloc(1, sizeof(type))))

/* Makes room for one more in an array that has only ever grown by this. */
void *host_grow(void *array, size_t count, size_t item_size);

#define HOST_APPEND(array, count)                                                     \
    ((array) = (__typeof__(array))host_grow((void *)(array), count, sizeof *(array)), \
     &(array)[(count)++])

/* Adds to one of base/hash.h's tables, by that member of the item. */
#define HOST_HASH_ADD(table, key, item)                      \
    do {                                                     \
        HASH_ADD(hh, table, key, sizeof((item)->key), item); \
        host_require(HASH_WAS_ADDED(item));                  \
        hash_grow_by_count((item)->hh.tbl);                  \
    } while (0)

/* Each result is the caller's to free. */
char *host_escaped(void (*escape)(struct text *text, struct span string), struct span string);
__attribute__((format(printf, 1, 2))) char *host_format(const char *format, ...);

static inline char *host_printable(const char *text)
{
    return host_escaped(text_add_printable, parse_span(text));
}

/* NULL of NULL. */
static inline char *host_copy(const char *text)
{
    return text ? host_must(strdup(text)) : NULL;
}

static inline void host_free_text(char **text)
{
    free(*text);
}

/* Declares text that is freed at the end of its scope. */
#define OWNED __attribute__((cleanup(host_free_text)))

/* One line: the problem, the user's text in quotes, and what to do. */
void host_complain_of(const char *problem, const char *text, const char *remedy);

/* One line: the path, and what errno says. */
void host_complain_of_file(const char *path);
