/* Functions and source lines for addresses in a program or a library, through elfutils. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A file as the log describes it. The build id may be NULL. */
struct binary {
    char *path;
    char *build_id;
    uint64_t size;
    uint64_t modified;
};

struct symbols;

/* NULL unless that very file is at the path. Shared by all callers, and never freed. */
struct symbols *symbols_open(const struct binary *binary);

/* Its strings are the caller's to free, and NULL where they are not known. */
struct symbol {
    char *function; /* demangled, without its parameters */
    char *file;
    uint32_t line;
};

enum {
    SYMBOLS_MOST_INLINED = 16
};

/* The functions that were inlined there, innermost first, and then the one that holds them. */
size_t symbols_at(struct symbols *symbols, uint64_t address,
                  struct symbol found[SYMBOLS_MOST_INLINED + 1]);
