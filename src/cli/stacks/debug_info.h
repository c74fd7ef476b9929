/* Source lines and inlined calls, from a file's DWARF. */
#pragma once

#include <elfutils/libdwfl.h>

/* Starts as all zero, and is never freed. */
struct debug_info {
    bool is_indexed;
    Dwarf_Addr bias;
    struct unit_range *ranges; /* by address */
    size_t range_count;
};

/* Its strings belong to the module, and may be NULL. */
struct source_line {
    const char *file;
    const char *inlined; /* the function that the line is in, unless that is the outermost */
    uint32_t line;
    bool is_mangled;
};

enum {
    DEBUG_INFO_DEEPEST = 128
};

/* The line of an address, and then of each inlined call that led to it. There is at least one. */
size_t debug_info_lines_at(struct debug_info *info, Dwfl_Module *module, uint64_t address,
                           struct source_line lines[DEBUG_INFO_DEEPEST + 1]);
