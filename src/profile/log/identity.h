/* What tells this process from the others of its job. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

struct host {
    char name[HOST_NAME_MAX + 1];
};

struct host identity_host(void);

/* False where no launcher has set one. */
bool identity_rank(unsigned *rank);

/* Tells apart the processes that one task of a launcher starts, which all inherit its rank. */
bool identity_local_rank(unsigned *rank);

struct program {
    const char *words[3];
    size_t count;
};

/*
 * The program, and for Python its script or `-m` and its module. Never their arguments, which often
 * hold tokens. The words may point into the buffer.
 */
struct program identity_program(char *buffer, size_t size);
