/*
 * elfutils' own look-ups miss Clang's code: older versions find a unit only through .debug_aranges,
 * which Clang does not write, and pass over the functions that it describes inside namespaces.
 */
#include "cli/stacks/debug_info.h"

#include <dwarf.h>

#include "cli/common/host.h"
#include "cli/stacks/extents.h"

struct unit_range {
    struct extent extent;
    Dwarf_Die unit;
};

static void index_units(struct debug_info *info, Dwfl_Module *module)
{
    for (Dwarf_Die *unit = NULL; (unit = dwfl_module_nextcu(module, unit, &info->bias));) {
        Dwarf_Addr base;
        Dwarf_Addr start;
        Dwarf_Addr end;
        /* The linker leaves the functions that it has dropped at 0. */
        for (ptrdiff_t next = 0; (next = dwarf_ranges(unit, next, &base, &start, &end)) > 0;)
            if (start > 0 && end > start)
                *HOST_APPEND(info->ranges, info->range_count) =
                    (struct unit_range){{start, end - start}, *unit};
    }
    extents_sort(info->ranges, info->range_count, sizeof *info->ranges);
    info->is_indexed = true;
}

/* The entries around an address, outermost first. */
struct path {
    Dwarf_Die entries[DEBUG_INFO_DEEPEST];
    size_t length;
};

/* Depth first. Once an entry has the address, the answer lies inside that one. */
static void find_path(struct path *path, Dwarf_Die *unit, Dwarf_Addr address)
{
    size_t depth = 0;
    bool has_entry = dwarf_child(unit, &path->entries[0]) == 0;
    while (has_entry || depth > path->length) {
        Dwarf_Die *entry = &path->entries[has_entry ? depth : --depth];
        bool has_address = has_entry && dwarf_haspc(entry, address) > 0;
        if (has_address)
            path->length = depth + 1;
        bool is_worth_entering = has_address || (has_entry && dwarf_tag(entry) == DW_TAG_namespace);
        if (is_worth_entering && depth + 1 < DEBUG_INFO_DEEPEST)
            has_entry = dwarf_child(entry, &path->entries[++depth]) == 0;
        else
            has_entry = !has_address && dwarf_siblingof(entry, entry) == 0;
    }
}

static struct source_line line_at(Dwarf_Die *unit, Dwarf_Addr address)
{
    int line = 0;
    Dwarf_Line *entry = dwarf_getsrc_die(unit, address);
    dwarf_lineno(entry, &line);
    return (struct source_line){dwarf_linesrc(entry, NULL, NULL), .line = (uint32_t)line};
}

static Dwarf_Word number_in(Dwarf_Die *entry, unsigned name)
{
    Dwarf_Attribute attribute;
    Dwarf_Word number = 0;
    dwarf_formudata(dwarf_attr(entry, name, &attribute), &number);
    return number;
}

static struct source_line line_that_calls(Dwarf_Die *unit, Dwarf_Die *inlined)
{
    Dwarf_Files *files;
    const char *file = dwarf_getsrcfiles(unit, &files, NULL) == 0
                           ? dwarf_filesrc(files, number_in(inlined, DW_AT_call_file), NULL, NULL)
                           : NULL;
    return (struct source_line){file, .line = (uint32_t)number_in(inlined, DW_AT_call_line)};
}

static void name_function(struct source_line *line, Dwarf_Die *inlined)
{
    Dwarf_Attribute attribute;
    const char *linked =
        dwarf_formstring(dwarf_attr_integrate(inlined, DW_AT_linkage_name, &attribute));
    line->inlined = linked ? linked : dwarf_diename(inlined);
    line->is_mangled = linked;
}

size_t debug_info_lines_at(struct debug_info *info, Dwfl_Module *module, uint64_t address,
                           struct source_line lines[DEBUG_INFO_DEEPEST + 1])
{
    if (!info->is_indexed)
        index_units(info, module);
    address -= info->bias;
    struct unit_range *range =
        extents_find(info->ranges, info->range_count, sizeof *range, address);
    lines[0] = range ? line_at(&range->unit, address) : (struct source_line){0};
    if (!range)
        return 1;

    struct path path = {0};
    size_t count = 1;
    find_path(&path, &range->unit, address);
    while (path.length > 0) {
        Dwarf_Die *entry = &path.entries[--path.length];
        if (dwarf_tag(entry) != DW_TAG_inlined_subroutine)
            continue;
        name_function(&lines[count - 1], entry);
        lines[count++] = line_that_calls(&range->unit, entry);
    }
    return count;
}
