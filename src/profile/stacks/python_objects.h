/* CPython's strings, bytes and line tables, read without calling it. */
#pragma once

#include "base/text.h"
#include "profile/stacks/python_runtime.h"

/* A member of one of CPython's structures. */
#define MEMBER(type, object, offset) (*(type const *)((const char *)(object) + (offset)))

struct python_string {
    struct span bytes;
    unsigned width; /* of each character */
};

struct python_string python_string(const struct interpreter_layout *layout, const void *object);
struct span python_bytes(const struct interpreter_layout *layout, const void *object);

/* As UTF-8. What stands for a file name's stray byte becomes that byte. */
void python_add_string(struct text *text, struct python_string string);

/* The line of the instruction with that index, or 0 where it has none. */
uint32_t python_line(const struct interpreter_layout *layout, struct span table, int first_line,
                     size_t index);
