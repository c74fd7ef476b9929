/* The hooks of driver/forwarded.h. */
#include "allocator/device/pause.h"
#include "preload/hooks/hook.h"

static CUresult call(enum driver_entry entry, FORWARDED_PARAMETERS)
{
    forwarded_function *function = (forwarded_function *)driver_function(entry);
    return function ? function(FORWARDED_ARGUMENTS) : CUDA_ERROR_NOT_SUPPORTED;
}

static CUresult call_through_gate(enum driver_entry entry, FORWARDED_PARAMETERS)
{
    if (!process_active())
        return call(entry, FORWARDED_ARGUMENTS);
    return THROUGH_LAUNCH_GATE(call(entry, FORWARDED_ARGUMENTS));
}

static SEPARATE_FAST_PATH CUresult launch(enum driver_entry entry, FORWARDED_PARAMETERS)
{
    return RETRY_ON_OOM(request_anywhere(), call_through_gate(entry, FORWARDED_ARGUMENTS));
}

CUresult hooks_forward(enum driver_entry entry, FORWARDED_PARAMETERS)
{
    if (UNLIKELY(!driver_function(entry)))
        driver_load();
    return RETRY_ON_OOM(request_anywhere(), call(entry, FORWARDED_ARGUMENTS));
}

#define LAUNCH(symbol, ...)                                 \
    CUresult hook_##symbol(FORWARDED_PARAMETERS)            \
    {                                                       \
        return launch(ENTRY_##symbol, FORWARDED_ARGUMENTS); \
    }

#define LOAD(symbol, ...)                                          \
    CUresult hook_##symbol(FORWARDED_PARAMETERS)                   \
    {                                                              \
        return hooks_forward(ENTRY_##symbol, FORWARDED_ARGUMENTS); \
    }

DRIVER_LAUNCHES(LAUNCH)
DRIVER_LOADS(LOAD)
