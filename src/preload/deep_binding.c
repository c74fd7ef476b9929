#include "preload/deep_binding.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/lock.h"
#include "base/size.h"
#include "base/thread.h"
#include "preload/lookup.h"

#if defined(__x86_64__)
#define IS_SLOT(type) ((type) == R_X86_64_JUMP_SLOT || (type) == R_X86_64_GLOB_DAT)
#else
#define IS_SLOT(type) ((type) == R_AARCH64_JUMP_SLOT || (type) == R_AARCH64_GLOB_DAT)
#endif

static uintptr_t dynamic_value(const struct link_map *library, Elf64_Sxword tag)
{
    for (const Elf64_Dyn *entry = library->l_ld; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

/* glibc has added the library's address already, unless the section is read-only. */
static const void *dynamic_table(const struct link_map *library, Elf64_Sxword tag)
{
    uintptr_t address = dynamic_value(library, tag);
    return (const void *)(address && address < library->l_addr ? address + library->l_addr
                                                               : address);
}

/* The loader protects only the whole pages of that segment, once it has relocated them. */
static int is_read_only(struct dl_phdr_info *library, size_t size, void *page)
{
    for (const Elf64_Phdr *part = library->dlpi_phdr;
         part < library->dlpi_phdr + library->dlpi_phnum; part++) {
        uintptr_t start = library->dlpi_addr + part->p_vaddr;
        uintptr_t page_end = (uintptr_t)page + (size_t)getpagesize();
        if (part->p_type == PT_GNU_RELRO && page_end > start && page_end <= start + part->p_memsz)
            return true;
    }
    return false;
}

static void fill_slot(void **slot, void *function)
{
    static struct lock lock = LOCK_INITIALIZER(LOCK_DEEP_BINDING);
    size_t page_size = (size_t)getpagesize();
    void *page = (void *)size_round_down((uintptr_t)slot, page_size);
    bool is_protected = dl_iterate_phdr(is_read_only, page);
    lock_take(&lock);
    if (!is_protected || mprotect(page, page_size, PROT_READ | PROT_WRITE) == 0)
        __atomic_store_n(slot, function, __ATOMIC_RELAXED);
    if (is_protected)
        mprotect(page, page_size, PROT_READ);
    lock_release(&lock);
}

static bool is_ours_to_see(const char *symbol)
{
    return strcmp(symbol, "dlsym") == 0 || strcmp(symbol, "dlopen") == 0 ||
           (strncmp(symbol, "cu", 2) == 0 && lookup_has_hook(symbol));
}

static void bind_slots(const struct link_map *library, Elf64_Sxword table, Elf64_Sxword size)
{
    const Elf64_Rela *relocations = dynamic_table(library, table);
    const Elf64_Sym *symbols = dynamic_table(library, DT_SYMTAB);
    const char *names = dynamic_table(library, DT_STRTAB);
    for (size_t i = 0; i < dynamic_value(library, size) / sizeof *relocations; i++) {
        const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(relocations[i].r_info)];
        if (!IS_SLOT(ELF64_R_TYPE(relocations[i].r_info)) || symbol->st_shndx != SHN_UNDEF ||
            !is_ours_to_see(names + symbol->st_name))
            continue;
        void **slot = (void **)(library->l_addr + relocations[i].r_offset);
        void *usual = libc_dlsym()(RTLD_DEFAULT, names + symbol->st_name);
        if (usual && *slot && *slot != usual)
            fill_slot(slot, usual);
    }
}

enum {
    MOST_LIBRARIES = 256
};

struct loaded_together {
    void *handles[MOST_LIBRARIES];
    size_t count;
};

static struct link_map *library_of(void *handle)
{
    struct link_map *library = NULL;
    dlinfo(handle, RTLD_DI_LINKMAP, (void *)&library);
    return library;
}

static void add_if_new(struct loaded_together *group, const char *name)
{
    void *handle = libc_dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    bool is_new = handle && group->count < MOST_LIBRARIES;
    for (size_t i = 0; i < group->count && is_new; i++)
        is_new = group->handles[i] != handle;
    if (is_new)
        group->handles[group->count++] = handle;
    else if (handle)
        dlclose(handle);
}

void deep_binding_hook(const char *name)
{
    KEEP_CALLER_STATE();
    struct loaded_together group = {.count = 0};
    add_if_new(&group, name);
    for (size_t i = 0; i < group.count; i++) {
        const struct link_map *library = library_of(group.handles[i]);
        const char *names = dynamic_table(library, DT_STRTAB);
        bind_slots(library, DT_JMPREL, DT_PLTRELSZ);
        bind_slots(library, DT_RELA, DT_RELASZ);
        for (const Elf64_Dyn *entry = library->l_ld; entry->d_tag != DT_NULL; entry++)
            if (entry->d_tag == DT_NEEDED)
                add_if_new(&group, names + entry->d_un.d_val);
    }
    while (group.count > 0)
        dlclose(group.handles[--group.count]);
}
