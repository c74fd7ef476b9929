/*
 * Finds a function's unwinding rules for the unwinder that we link, in place of its own search.
 * That takes the loader's lock at each frame, unless GCC 12 or later was built for glibc 2.35.
 */
#include <stdlib.h>
#include <string.h>

#include "profile/stacks/locate.h"

#if !__GLIBC_PREREQ(2, 35) || __GNUC__ < 12

/* .eh_frame_hdr, in the one form that linkers write. Its offsets are from its own start. */
struct index {
    unsigned char form[4];
    int32_t first_rules;
    uint32_t count;
    struct search_entry {
        int32_t function;
        int32_t rules;
    } entries[];
};

static const unsigned char usual_form[] = {1, 0x1b, 0x03, 0x3b};

/* The start of a frame description entry, in the form that compilers write. */
struct rules {
    uint32_t length;
    uint32_t common_part;
    int32_t function; /* from this member */
    uint32_t function_size;
};

/* libgcc's struct dwarf_eh_bases. */
struct bases {
    const void *text;
    const void *data;
    const void *function;
};

static const struct index *index_for(uintptr_t address)
{
    struct dl_phdr_info file;
    size_t count = locate_file(address, &file) ? file.dlpi_phnum : 0;
    for (size_t i = 0; i < count; i++)
        if (file.dlpi_phdr[i].p_type == PT_GNU_EH_FRAME)
            return (const struct index *)(file.dlpi_addr + file.dlpi_phdr[i].p_vaddr);
    return NULL;
}

static const struct search_entry *last_entry_up_to(const struct index *index, intptr_t offset)
{
    size_t low = 0;
    for (size_t high = index->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (index->entries[middle].function <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low > 0 ? &index->entries[low - 1] : NULL;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the name is libgcc's */
const void *_Unwind_Find_FDE(const char *address, struct bases *bases);

/* NULL ends the walk. */
__attribute__((used)) const void *_Unwind_Find_FDE(const char *address, struct bases *bases)
{
    const struct index *index = index_for((uintptr_t)address);
    if (!index || memcmp(index->form, usual_form, sizeof usual_form) != 0)
        return NULL;
    const char *origin = (const char *)index;
    const struct search_entry *entry = last_entry_up_to(index, address - origin);
    if (!entry)
        return NULL;
    const char *function = origin + entry->function;
    const struct rules *rules = (const struct rules *)(origin + entry->rules);
    if ((const char *)&rules->function + rules->function != function ||
        address >= function + rules->function_size)
        return NULL;
    *bases = (struct bases){.function = function};
    return rules;
}
/* NOLINTEND(bugprone-reserved-identifier) */

#endif
