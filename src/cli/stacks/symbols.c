#include "cli/stacks/symbols.h"

#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#if __has_include(<libiberty/demangle.h>)
#include <libiberty/demangle.h>
#else
#include <demangle.h>
#endif

#include "base/size.h"
#include "cli/common/host.h"

struct function {
    uint64_t start;
    uint64_t size;
    const char *name;
};

struct symbols {
    struct stat status;
    Dwfl *session;
    Dwfl_Module *module; /* NULL for a file that is not ELF */
    bool is_indexed;
    struct function *functions; /* by address */
    size_t function_count;
    struct symbols *next;
};

static struct symbols *opened;

static Dwfl_Module *load(Dwfl *session, const char *path)
{
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    Dwfl_Module *module = file < 0 ? NULL : dwfl_report_elf(session, path, path, file, 0, true);
    if (file >= 0 && !module)
        close(file);
    dwfl_report_end(session, NULL, NULL);
    return module;
}

static struct symbols *open_once(const char *path, const struct stat *status)
{
    static const Dwfl_Callbacks callbacks = {.find_debuginfo = dwfl_standard_find_debuginfo,
                                             .section_address = dwfl_offline_section_address};
    for (struct symbols *symbols = opened; symbols; symbols = symbols->next)
        if (symbols->status.st_dev == status->st_dev && symbols->status.st_ino == status->st_ino)
            return symbols;
    /* Some distributions set this, and elfutils would then ask their servers about each file. */
    unsetenv("DEBUGINFOD_URLS");
    struct symbols *symbols = HOST_NEW(struct symbols);
    *symbols = (struct symbols){*status, host_must(dwfl_begin(&callbacks)), .next = opened};
    symbols->module = load(symbols->session, path);
    return opened = symbols;
}

static bool has_build_id(Dwfl_Module *module, const char *hex)
{
    const unsigned char *bytes;
    GElf_Addr address;
    dwfl_module_getelf(module, &address);
    int length = dwfl_module_build_id(module, &bytes, &address);
    bool same = length > 0 && strlen(hex) == 2 * (size_t)length;
    for (size_t i = 0; same && i < (size_t)length; i++) {
        char pair[3];
        snprintf(pair, sizeof pair, "%02x", bytes[i]);
        same = memcmp(pair, hex + 2 * i, 2) == 0;
    }
    return same;
}

struct symbols *symbols_open(const struct binary *binary)
{
    struct stat status;
    if (stat(binary->path, &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0)
        return NULL;
    if (!binary->build_id &&
        (binary->size != (uint64_t)status.st_size || binary->modified != (uint64_t)status.st_mtime))
        return NULL;
    struct symbols *symbols = open_once(binary->path, &status);
    if (!symbols->module || (binary->build_id && !has_build_id(symbols->module, binary->build_id)))
        return NULL;
    return symbols;
}

/* The symbol table. elfutils would search all of it for each address, and PyTorch's is huge. */

static int by_start(const void *first, const void *second)
{
    const struct function *a = first;
    const struct function *b = second;
    return size_compare(a->start, b->start);
}

static int against_function(const void *key, const void *item)
{
    uint64_t address = *(const uint64_t *)key;
    const struct function *function = item;
    return address - function->start < function->size ? 0 : size_compare(address, function->start);
}

static void index_functions(struct symbols *symbols)
{
    int count = dwfl_module_getsymtab(symbols->module);
    for (int i = 1; i < count; i++) {
        GElf_Sym symbol;
        GElf_Addr start;
        const char *name =
            dwfl_module_getsym_info(symbols->module, i, &symbol, &start, NULL, NULL, NULL);
        if (name && GELF_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_size > 0 &&
            symbol.st_shndx != SHN_UNDEF)
            *HOST_APPEND(symbols->functions, symbols->function_count) =
                (struct function){start, symbol.st_size, name};
    }
    if (symbols->functions)
        qsort(symbols->functions, symbols->function_count, sizeof(struct function), by_start);
    symbols->is_indexed = true;
}

static const char *name_at(struct symbols *symbols, uint64_t address)
{
    if (!symbols->is_indexed)
        index_functions(symbols);
    const struct function *function =
        symbols->functions ? bsearch(&address, symbols->functions, symbols->function_count,
                                     sizeof *function, against_function)
                           : NULL;
    return function ? function->name : NULL;
}

/* Without a version, or the compiler's ending for a clone, as in "grow.cold". */
static char *readable(const char *name)
{
    if (!name || !*name)
        return NULL;
    char *plain = host_format("%.*s", (int)strcspn(name + 1, ".@") + 1, name);
    char *demangled = cplus_demangle_v3(plain, DMGL_ANSI);
    if (!demangled)
        return plain;
    free(plain);
    return demangled;
}

/* Debugging information, where there is any. */

static struct symbol line_at(Dwfl_Module *module, uint64_t address)
{
    int line = 0;
    Dwfl_Line *entry = dwfl_module_getsrc(module, address);
    const char *file = entry ? dwfl_lineinfo(entry, NULL, &line, NULL, NULL, NULL) : NULL;
    return (struct symbol){.file = host_copy(file), .line = (uint32_t)line};
}

static Dwarf_Word number_in(Dwarf_Die *entry, unsigned name)
{
    Dwarf_Attribute attribute;
    Dwarf_Word number = 0;
    dwarf_formudata(dwarf_attr(entry, name, &attribute), &number);
    return number;
}

static struct symbol line_that_calls(Dwarf_Die *unit, Dwarf_Die *inlined)
{
    Dwarf_Files *files;
    const char *file = dwarf_getsrcfiles(unit, &files, NULL) == 0
                           ? dwarf_filesrc(files, number_in(inlined, DW_AT_call_file), NULL, NULL)
                           : NULL;
    return (struct symbol){.file = host_copy(file),
                           .line = (uint32_t)number_in(inlined, DW_AT_call_line)};
}

static char *name_of(Dwarf_Die *inlined)
{
    Dwarf_Attribute attribute;
    const char *linked =
        dwarf_formstring(dwarf_attr_integrate(inlined, DW_AT_linkage_name, &attribute));
    return linked ? readable(linked) : host_copy(dwarf_diename(inlined));
}

/* dwarf_getscopes leaves an inlined function for its definition, so it gives only the start. */
static int scopes_at(Dwarf_Die *unit, Dwarf_Addr address, Dwarf_Die **scopes)
{
    Dwarf_Die *lexical = NULL;
    int count = unit && dwarf_getscopes(unit, address, &lexical) > 0
                    ? dwarf_getscopes_die(lexical, scopes)
                    : 0;
    free(lexical);
    return count;
}

size_t symbols_at(struct symbols *symbols, uint64_t address,
                  struct symbol found[SYMBOLS_MOST_INLINED + 1])
{
    Dwarf_Addr bias = 0;
    Dwarf_Die *scopes = NULL;
    Dwarf_Die *unit = dwfl_module_addrdie(symbols->module, address, &bias);
    int scope_count = scopes_at(unit, address - bias, &scopes);
    struct symbol *last = found;
    *last = line_at(symbols->module, address);
    for (int i = 0; i < scope_count; i++) {
        if (dwarf_tag(&scopes[i]) != DW_TAG_inlined_subroutine)
            continue;
        if (last < found + SYMBOLS_MOST_INLINED)
            last++->function = name_of(&scopes[i]);
        else
            free(last->file);
        *last = line_that_calls(unit, &scopes[i]);
    }
    free(scopes);
    last->function = readable(name_at(symbols, address));
    return (size_t)(last - found) + 1;
}
