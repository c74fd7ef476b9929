/* The calls by which a profiler takes CUPTI. Each has us leave it first. */
#include <dlfcn.h>
#include <string.h>

#include "preload/lookup.h"
#include "profile/cupti/subscriber.h"

#define CLAIMS(X)                             \
    X(cuptiSubscribe)                         \
    X(cuptiSubscribe_v2)                      \
    X(cuptiActivityRegisterCallbacks)         \
    X(cuptiActivityRegisterTimestampCallback) \
    X(cuptiActivitySetAttribute)              \
    X(cuptiActivityEnable)                    \
    X(cuptiActivityEnableAndDump)             \
    X(cuptiActivityEnableContext)             \
    X(cuptiFinalize)

/* As in driver/forwarded.h, one signature passes on the arguments of each. */
typedef CUptiResult claim_function(FORWARDED_PARAMETERS);

static CUptiResult claim(const char *symbol, const void *caller, FORWARDED_PARAMETERS)
{
    subscriber_hand_over();
    void *function = cupti_library_behind(symbol, caller);
    /* After a tail call, the return address is not the caller's. */
    if (!function)
        function = cupti_library_behind(symbol, NULL);
    return function ? ((claim_function *)function)(FORWARDED_ARGUMENTS)
                    : CUPTI_ERROR_NOT_INITIALIZED;
}

#define HOOK(symbol)                                                             \
    claim_function claim_##symbol __asm__(#symbol);                              \
    CUptiResult claim_##symbol(FORWARDED_PARAMETERS)                             \
    {                                                                            \
        return claim(#symbol, __builtin_return_address(0), FORWARDED_ARGUMENTS); \
    }

CLAIMS(HOOK)

static void *hook_for(const char *name)
{
#define RETURN_IF_NAMED(symbol)     \
    if (strcmp(name, #symbol) == 0) \
        return (void *)claim_##symbol;
    CLAIMS(RETURN_IF_NAMED)
    return NULL;
}

bool lookup_is_cupti_claim(const char *name)
{
    return hook_for(name) != NULL;
}

/* A program looks these up only to call them, so it gets the slot now, and CUPTI's own function. */
void *lookup_cupti_claim(void *handle, const char *name)
{
    void *volatile found = libc_dlsym_or_interposer()(handle, name);
    bool is_hook = found == hook_for(name);
    if (is_hook)
        found = cupti_library_behind(name, __builtin_return_address(0));
    if (found)
        subscriber_hand_over();
    else if (is_hook)
        found = libc_dlsym()(RTLD_NEXT, name); /* for its dlerror */
    return found;
}
