/* Python's pickle format, in the few opcodes that PyTorch's viewer can read too. None runs code. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

struct pickle {
    FILE *out;
    struct remembered *remembered;
};

struct pickle pickle_begin(FILE *out);
void pickle_end(struct pickle *pickle);

void pickle_number(struct pickle *pickle, uint64_t number);

/* Made safe to print. It is remembered by its address, so it must last. */
void pickle_word(struct pickle *pickle, const char *word);

/* Between these come keys and values in turn. */
void pickle_open_dict(struct pickle *pickle);
void pickle_close_dict(struct pickle *pickle);

/* After each item comes pickle_append. A list needs no closing. */
void pickle_open_list(struct pickle *pickle);
void pickle_append(struct pickle *pickle);

/* Writes the value that was remembered under the key again. False where there is none. */
bool pickle_repeat(struct pickle *pickle, const void *key);

/* The value just written. */
void pickle_remember(struct pickle *pickle, const void *key);
