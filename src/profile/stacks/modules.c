#include "profile/stacks/modules.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/size.h"
#include "base/text.h"
#include "profile/stacks/intern.h"
#include "profile/stacks/locate.h"
#include "profile/verdict/framework.h"

enum {
    LONGEST_BUILD_ID = 64
};

static const struct module *_Atomic known;

static void find_build_id(const char *notes, size_t size, char *hex)
{
    for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= size;) {
        const ElfW(Nhdr) *note = (const ElfW(Nhdr) *)(notes + at);
        size_t value = at + sizeof *note + size_round_up(note->n_namesz, 4);
        at = value + size_round_up(note->n_descsz, 4);
        if (at > size || note->n_type != NT_GNU_BUILD_ID || note->n_namesz != sizeof ELF_NOTE_GNU ||
            memcmp(note + 1, ELF_NOTE_GNU, sizeof ELF_NOTE_GNU) != 0)
            continue;
        for (size_t i = 0; note->n_descsz <= LONGEST_BUILD_ID && i < note->n_descsz; i++)
            snprintf(hex + 2 * i, 3, "%02x", (unsigned char)notes[value + i]);
    }
}

/* With what lets a reader tell whether the file at that path is still the same. */
static uint32_t define(const struct dl_phdr_info *file)
{
    char build_id[2 * LONGEST_BUILD_ID + 1] = "";
    for (size_t i = 0; i < file->dlpi_phnum; i++)
        if (file->dlpi_phdr[i].p_type == PT_NOTE)
            find_build_id((const char *)(file->dlpi_addr + file->dlpi_phdr[i].p_vaddr),
                          file->dlpi_phdr[i].p_memsz, build_id);

    const char *name = *file->dlpi_name ? file->dlpi_name : "/proc/self/exe";
    char *whole_path = *file->dlpi_name == '/' ? NULL : realpath(name, NULL);
    const char *path = whole_path ? whole_path : name;
    struct stat status = {0};
    stat(name, &status);
    uint32_t id =
        intern_module(path, build_id, (uint64_t)status.st_size, (uint64_t)status.st_mtime);
    free(whole_path);
    return id;
}

bool modules_holds(const struct module *module, uintptr_t address)
{
    struct dl_phdr_info file;
    return locate_file(address, &file) && file.dlpi_addr == module->bias;
}

static bool is_plumbing(const struct module *module)
{
    return text_starts_with_any(
               basename(module->name),
               ANY_OF("libcuda.", "libcudart.", "libcudart-", "libcupti", "libucm_cuda")) ||
           modules_holds(module, (uintptr_t)modules_find);
}

const struct module *modules_find(uintptr_t address)
{
    struct dl_phdr_info file;
    if (!locate_file(address, &file))
        return NULL;
    for (const struct module *module = known; module; module = module->next)
        if (module->bias == file.dlpi_addr && strcmp(module->name, file.dlpi_name) == 0)
            return module;

    uint32_t id = define(&file);
    struct module *made = id ? malloc(sizeof *made + strlen(file.dlpi_name) + 1) : NULL;
    if (!made)
        return NULL;
    *made = (struct module){id, file.dlpi_addr, .next = known};
    stpcpy(made->name, file.dlpi_name);
    made->is_plumbing = is_plumbing(made);
    made->is_tensor_allocator = framework_is_tensor_allocator(made->name);
    made->framework = framework_of_library(made->name);
    made->label = framework_name(made->framework);
    if (!made->label)
        made->label = *made->name ? basename(made->name) : program_invocation_short_name;
    while (!atomic_compare_exchange_weak(&known, &made->next, made))
        continue;
    return made;
}
