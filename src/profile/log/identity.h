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
