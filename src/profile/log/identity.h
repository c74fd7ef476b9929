/* What tells this process from the others of its job. */
#pragma once

#include <limits.h>
#include <stdbool.h>

struct host {
    char name[HOST_NAME_MAX + 1];
};

struct host identity_host(void);

/* False where no launcher has set one. */
bool identity_rank(unsigned *rank);

/* Tells apart the processes that one task of a launcher starts, which all inherit its rank. */
bool identity_local_rank(unsigned *rank);
