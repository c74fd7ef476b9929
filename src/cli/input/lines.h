/* An input's lines, whatever their ends, byte-order mark and compression. */
#pragma once

#include "base/parse.h"

struct line {
    struct span text; /* never blank, and valid until the next one is read */
    bool has_end;     /* only a last line can lack one */
};

enum lines_outcome {
    LINES_ONE_MORE,
    LINES_NO_MORE,
    LINES_FAILED /* and the user has been told */
};

struct lines;

/* "-" is standard input. NULL, with a line, where it cannot be opened. */
struct lines *lines_open(const char *path);
void lines_close(struct lines *lines);

/* Takes a file that is open already. For both, the path must last until the end. */
struct lines *lines_from(int descriptor, const char *path);
const char *lines_path(const struct lines *lines);

enum lines_outcome lines_next(struct lines *lines, struct line *line);

/* Of the last line given, from 1. */
uint64_t lines_number(const struct lines *lines);

/* Prints "FILE:NUMBER: CAUSE". */
void lines_complain(struct lines *lines, uint64_t number, const char *cause);
