#include "profile/stacks/locate.h"

#include <dlfcn.h>
#include <string.h>
#include <sys/auxv.h>

enum {
    SMALLEST_PAGE = 4096
};

#if __GLIBC_PREREQ(2, 35)
#define HAS_FIND_OBJECT true
#else
/* A build for an older glibc, such as the wheel, often runs on a newer one. */
struct dl_find_object {
    unsigned long long dlfo_flags;
    void *dlfo_map_start;
    void *dlfo_map_end;
    struct link_map *dlfo_link_map;
    unsigned long long unread[8];
};
__attribute__((weak)) int _dl_find_object(void *address, struct dl_find_object *found);
#define HAS_FIND_OBJECT (_dl_find_object != NULL)
#endif

/*
 * Without the loader's lock. Python programs hold that across callbacks that wait for the GIL, as
 * threadpoolctl does, and our caller may have the GIL.
 */
static bool locate_unlocked(uintptr_t address, struct dl_phdr_info *file)
{
    struct dl_find_object found;
    if (_dl_find_object((void *)address, &found) != 0)
        return false;
    *file = (struct dl_phdr_info){found.dlfo_link_map->l_addr,
                                  .dlpi_name = found.dlfo_link_map->l_name};
    const ElfW(Ehdr) *header = found.dlfo_map_start;
    if (!*file->dlpi_name) {
        file->dlpi_phdr = (const ElfW(Phdr) *)getauxval(AT_PHDR);
        file->dlpi_phnum = (ElfW(Half))getauxval(AT_PHNUM);
    } else if (memcmp(header->e_ident, ELFMAG, SELFMAG) == 0 &&
               header->e_phoff + header->e_phnum * sizeof(ElfW(Phdr)) <= SMALLEST_PAGE) {
        file->dlpi_phdr = (const ElfW(Phdr) *)((const char *)header + header->e_phoff);
        file->dlpi_phnum = header->e_phnum;
    }
    return true;
}

/* The address comes in as the answer's bias. */
static int note_if_holder(struct dl_phdr_info *file, size_t size, void *data)
{
    struct dl_phdr_info *answer = data;
    for (const ElfW(Phdr) *part = file->dlpi_phdr; part < file->dlpi_phdr + file->dlpi_phnum;
         part++) {
        if (part->p_type == PT_LOAD &&
            answer->dlpi_addr - file->dlpi_addr - part->p_vaddr < part->p_memsz) {
            *answer = *file;
            return true;
        }
    }
    return false;
}

bool locate_takes_lock(void)
{
    return !HAS_FIND_OBJECT;
}

bool locate_file(uintptr_t address, struct dl_phdr_info *file)
{
    if (HAS_FIND_OBJECT)
        return locate_unlocked(address, file);
    file->dlpi_addr = address;
    return dl_iterate_phdr(note_if_holder, file);
}
