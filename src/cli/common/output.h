/* A command's output, to standard output or to a file that only a whole result replaces. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

struct output {
    FILE *file;
    const char *path;
    bool is_draft; /* not for a pipe, a device or a descriptor */
};

/* "-" is standard output. False, with a line and nothing to close, where it cannot be written. */
bool output_open(struct output *output, const char *path);

/* False where it is not whole, or, with a line, could not be written. */
bool output_close(struct output *output, bool is_whole);

/* Whether writing there would destroy this input, which may be "-". */
bool output_is_input(const char *path, const char *input);

/* Whether the file begins as a log does. `report --html *.jsonl` must not cost the first. */
bool output_is_a_log(const char *path);
