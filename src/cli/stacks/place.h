/* A line of Python, or a function in machine code, and what it is called in reports. */
#pragma once

#include <stdbool.h>

#include "cli/stacks/symbols.h"

/* A program or a shared library. */
struct module_file {
    struct binary binary;
    char *label;           /* "libcublas.so.13", or "PyTorch" */
    const char *framework; /* the name of one that has a cache of its own, or NULL */
    bool is_tensor_allocator;
    bool was_sought;
    struct symbols *symbols; /* NULL where it was not found */
};

struct place {
    struct symbol symbol;
    const struct module_file *module; /* NULL in Python */
    uint64_t offset;
    char *label; /* "train.py:41 in load_batch" */
};

/* Labels are safe to print. These fill in what follows from the other members. */
void place_describe_module(struct module_file *module);
void place_describe(struct place *place);

/* How many of some places, innermost first, are those of a runtime that was linked statically. */
size_t place_count_in_runtime(const struct place *const *places, size_t count);

/* Whether it is a native caller, outside the frameworks, with a name but no line. */
bool place_lacks_line(const struct place *place);

/* Whether a brief account of a stack should have it, besides the place that is blamed. */
bool place_is_telling(const struct place *place, const struct place *blamed);

/* The one that a user would want to hear of, from some that are innermost first. NULL of none. */
const struct place *place_to_blame(const struct place *const *places, size_t count);
