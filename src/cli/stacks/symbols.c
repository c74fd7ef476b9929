#include "cli/stacks/symbols.h"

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
#include "cli/stacks/debug_info.h"
#include "cli/stacks/extents.h"

struct function {
    struct extent extent;
    const char *name;
};

struct symbols {
    struct stat status;
    Dwfl *session;
    Dwfl_Module *module; /* NULL for a file that is not ELF */
    bool is_indexed;
    struct function *functions; /* by address */
    size_t function_count;
    struct debug_info debug_info;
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
                (struct function){{start, symbol.st_size}, name};
    }
    extents_sort(symbols->functions, symbols->function_count, sizeof(struct function));
    symbols->is_indexed = true;
}

static const char *name_at(struct symbols *symbols, uint64_t address)
{
    if (!symbols->is_indexed)
        index_functions(symbols);
    const struct function *function =
        extents_find(symbols->functions, symbols->function_count, sizeof *function, address);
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

size_t symbols_at(struct symbols *symbols, uint64_t address,
                  struct symbol found[SYMBOLS_MOST_INLINED + 1])
{
    struct source_line lines[DEBUG_INFO_DEEPEST + 1];
    size_t count = debug_info_lines_at(&symbols->debug_info, symbols->module, address, lines);
    size_t inlined = size_min(count - 1, SYMBOLS_MOST_INLINED);
    for (size_t i = 0; i < inlined; i++) {
        const char *name = lines[i].inlined;
        found[i] = (struct symbol){lines[i].is_mangled ? readable(name) : host_copy(name),
                                   host_copy(lines[i].file), lines[i].line};
    }
    const struct source_line *outermost = &lines[count - 1];
    found[inlined] = (struct symbol){readable(name_at(symbols, address)),
                                     host_copy(outermost->file), outermost->line};
    return inlined + 1;
}
