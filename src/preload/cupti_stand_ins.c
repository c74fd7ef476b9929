/* The calls by which a profiler takes CUPTI. Each has us leave it first. */
#include <dlfcn.h>
#include <string.h>

#include "base/message.h"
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

static CUptiResult call(const char *symbol, const void *caller, FORWARDED_PARAMETERS)
{
    void *function = cupti_library_behind(symbol, caller);
    /* After a tail call, the return address is not the caller's. */
    if (!function)
        function = cupti_library_behind(symbol, NULL);
    return function ? ((claim_function *)function)(FORWARDED_ARGUMENTS)
                    : CUPTI_ERROR_NOT_INITIALIZED;
}

/* The program has asked a copy of its own for a function, and been given ours. */
static atomic_bool has_substituted;

static void warn_of_failure(void)
{
    MESSAGE_ONCE("the program's profiler cannot start, because the log has used another copy of "
                 "CUPTI; set GPUPOOL_CUPTI=off");
}

static bool is_subscription(const char *symbol)
{
    return strncmp(symbol, "cuptiSubscribe", strlen("cuptiSubscribe")) == 0;
}

static CUptiResult claim(const char *symbol, const void *caller, FORWARDED_PARAMETERS)
{
    static atomic_flag program_has_tried = ATOMIC_FLAG_INIT;
    subscriber_hand_over();
    bool is_first_after_ours = is_subscription(symbol) && subscriber_has_subscribed() &&
                               !atomic_flag_test_and_set(&program_has_tried);
    CUptiResult result = call(symbol, caller, FORWARDED_ARGUMENTS);
    if (!is_first_after_ours)
        return result;
    bool was_taken = result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    /* The first subscriber settles whether there may be several, until CUPTI is finalised. */
    if (was_taken) {
        call("cuptiFinalize", NULL, FORWARDED_ARGUMENTS);
        result = call(symbol, caller, FORWARDED_ARGUMENTS);
    }
    if (result != CUPTI_SUCCESS && (was_taken || has_substituted))
        warn_of_failure();
    return result;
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

bool lookup_is_ours_in_cupti(void *handle, const char *name)
{
    return hook_for(name) || (handle != RTLD_DEFAULT && subscriber_has_subscribed());
}

/* A profiler that looks up a way to subscribe is about to use it, so we give up CUPTI now. */
void *lookup_in_cupti(void *handle, const char *name)
{
    void *hook = hook_for(name);
    void *volatile found = libc_dlsym_or_interposer()(handle, name);
    if (found && found == hook &&
        !(found = cupti_library_behind(name, __builtin_return_address(0))))
        found = libc_dlsym()(RTLD_NEXT, name); /* for its dlerror */
    if (found && hook)
        subscriber_hand_over();
    if (!found || !subscriber_has_subscribed())
        return found;
    void *ours = cupti_library_prefer_ours(name, found);
    if (ours != found)
        has_substituted = true;
    bool needs_hook = is_subscription(name) && ours == cupti_library_behind(name, NULL);
    if (is_subscription(name) && !needs_hook)
        warn_of_failure();
    return needs_hook ? hook : ours;
}
