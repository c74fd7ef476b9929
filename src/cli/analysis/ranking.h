/* Holdings summed by line, library or scope, in the order in which a report lists them. */
#pragma once

#include "cli/analysis/holders.h"

enum ranking_order {
    LINES_BY_BYTES,
    LINES_BY_COUNT,
    LIBRARIES_BY_BYTES,
    LIBRARIES_BY_COUNT,
    SCOPES_BY_BYTES /* empty where nothing is in a scope */
};

struct ranking {
    struct holder {
        const char *name;                 /* safe to print */
        const struct place *place;        /* NULL for a library, and for an unknown line */
        const struct module_file *module; /* the same for a line */
        struct tally blocks;
        bool is_reserved; /* some of it, for a framework's cache */
    } *rows;              /* the caller's to free */
    size_t count;
    bool is_by_count;
};

struct ranking ranking_of(const struct holdings *holdings, struct stacks *stacks,
                          enum ranking_order order);
