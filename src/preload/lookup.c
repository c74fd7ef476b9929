#include "preload/lookup.h"

#include <dlfcn.h>
#include <string.h>

#include "allocator/device/process.h"

struct hook {
    const char *symbol;
    const char *procedure;
    void *function;
    int since;
    enum {
        LEGACY,
        PER_THREAD
    } default_stream;
    enum driver_entry entry;
    bool optional; /* a call that goes past it cannot harm a block */
};

/* Not by way of a shared macro, in whose arguments cuda.h would rename the symbol. */
#define SERVED(symbol, procedure, ...) \
    {#symbol, procedure, (void *)(symbol), __VA_ARGS__, ENTRY_##symbol, false},
#define WATCHED(symbol, procedure, ...) \
    {#symbol, procedure, (void *)(symbol), __VA_ARGS__, ENTRY_##symbol, true},
#define LAUNCH(symbol, procedure, ...) \
    {#symbol, procedure, (void *)forwarded_##symbol, __VA_ARGS__, ENTRY_##symbol, false},
#define LOAD(symbol, procedure, version, stream, ...) \
    {#symbol, procedure, (void *)forwarded_##symbol, version, stream, ENTRY_##symbol, true},

// clang-format off
static const struct hook hooks[] = {
    DRIVER_RESOLVERS(SERVED) DRIVER_SERVED(SERVED) DRIVER_WATCHED(WATCHED)
    DRIVER_LAUNCHES(LAUNCH) DRIVER_LOADS(LOAD) DRIVER_CHECKED(LOAD)};
// clang-format on

static const struct hook *const hooks_end = hooks + sizeof hooks / sizeof *hooks;

struct procedure_query {
    const char *name;
    int version;
    cuuint64_t flags;
    const void *caller;
};

static const struct hook *hook_for_symbol(const char *name)
{
    for (const struct hook *hook = hooks; hook < hooks_end; hook++)
        if (strcmp(hook->symbol, name) == 0)
            return hook;
    return NULL;
}

bool lookup_has_hook(const char *name)
{
    return hook_for_symbol(name);
}

static bool driver_exports(const struct hook *hook)
{
    return driver_attach() && driver_function(hook->entry);
}

/* The interposer that we call must get the real function, or it would call us back for ever. */
static bool may_give(const struct hook *hook, const void *caller)
{
    return process_active() && !driver_forwards_to(hook->entry, caller);
}

/* RTLD_DEFAULT finds our export by itself, which is right unless there is nothing behind it. */
bool lookup_is_ours(void *handle, const char *name)
{
    const struct hook *hook = hook_for_symbol(name);
    driver_note_lookup();
    return hook && (handle != RTLD_DEFAULT || !driver_exports(hook));
}

/* Every path ends on a dlsym call with the same outcome, which leaves dlerror as it should be. */
void *lookup_symbol(void *handle, const char *name)
{
    const struct hook *hook = hook_for_symbol(name);
    bool backed = driver_exports(hook);
    bool give = backed && may_give(hook, __builtin_return_address(0));

    /* Volatile, so that no call below becomes a tail call and answers for our caller. */
    void *volatile found = libc_dlsym()(handle, name);
    if (give && found == driver_own_function(hook->entry))
        return hook->function;
    /* Programs probe for these names to learn whether they have a driver, and how new. */
    if (!backed && found == hook->function)
        found = libc_dlsym()(RTLD_NEXT, name);
    else
        found = libc_dlsym_or_interposer()(handle, name);
    return found;
}

/*
 * The variant whose export the driver gave. Where it gave none: the newest that the version allows,
 * and a per-thread query falls back on the legacy one.
 */
static const struct hook *hook_for_procedure(struct procedure_query query, const void *function)
{
    bool per_thread = query.flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    const struct hook *best = NULL;
    for (const struct hook *hook = hooks; hook < hooks_end; hook++) {
        /* Runtimes 12.0 to 12.2 ask for cuGraphInstantiateWithParams_ptsz by its symbol. */
        if (hook->default_stream == PER_THREAD && strcmp(hook->symbol, query.name) == 0)
            return hook;
        if (strcmp(hook->procedure, query.name) != 0)
            continue;
        if (function == driver_own_function(hook->entry))
            return hook;
        if (hook->since > query.version || (hook->default_stream == PER_THREAD && !per_thread))
            continue;
        if (!best || hook->since > best->since ||
            (hook->since == best->since && hook->default_stream == PER_THREAD))
            best = hook;
    }
    return best;
}

static bool is_known_variant(struct procedure_query query, const void *function)
{
    void *known = NULL;
    if (query.version <= DRIVER_NEWEST_KNOWN_VERSION)
        return true;
    DRIVER(cuGetProcAddress_v2, query.name, &known, DRIVER_NEWEST_KNOWN_VERSION, query.flags, NULL);
    return known == function;
}

/* Puts our hook in the place of the driver's answer to cuGetProcAddress, where we have one. */
static void substitute_procedure(struct procedure_query query, void **function)
{
    const struct hook *hook =
        query.name && function && *function ? hook_for_procedure(query, *function) : NULL;
    if (!hook || !driver_exports(hook) || !may_give(hook, query.caller))
        return;
    if (is_known_variant(query, *function)) {
        *function = hook->function;
        return;
    }
    if (hook->optional)
        return;
    /* Its arguments may differ, so we cannot stand in for it; and unseen, it could undo a block. */
    process_stop_pooling();
    MESSAGE_ONCE("pooling is off: the program uses a %s from a newer CUDA than this gpupool knows",
                 hook->procedure);
}

/* The driver's own way of finding its functions. */

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags)
{
    driver_load();
    struct procedure_query query = {name, version, flags, __builtin_return_address(0)};
    CUresult result = DRIVER(cuGetProcAddress, name, function, version, flags);
    if (result == CUDA_SUCCESS)
        substitute_procedure(query, function);
    return result;
}

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status)
{
    driver_load();
    struct procedure_query query = {name, version, flags, __builtin_return_address(0)};
    CUresult result = DRIVER(cuGetProcAddress_v2, name, function, version, flags, status);
    if (result == CUDA_SUCCESS)
        substitute_procedure(query, function);
    return result;
}
