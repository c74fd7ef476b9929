/* The hooks of driver/forwarded.h. */
#include "allocator/device/pause.h"
#include "allocator/paging/paging.h"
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

/* Its function is NULL for any call but a kernel's launch. */
static struct launch describe(enum driver_entry entry, CUstream *stream, FORWARDED_PARAMETERS)
{
    bool is_extended = entry == ENTRY_cuLaunchKernelEx || entry == ENTRY_cuLaunchKernelEx_ptsz;
    bool has_extra = entry == ENTRY_cuLaunchKernel || entry == ENTRY_cuLaunchKernel_ptsz;
    bool is_cooperative =
        entry == ENTRY_cuLaunchCooperativeKernel || entry == ENTRY_cuLaunchCooperativeKernel_ptsz;
    *stream = is_extended && a ? ((const CUlaunchConfig *)a)->hStream : (CUstream)i;
    if (entry == ENTRY_cuLaunchKernelEx_ptsz || entry == ENTRY_cuLaunchKernel_ptsz ||
        entry == ENTRY_cuLaunchCooperativeKernel_ptsz)
        *stream = per_thread(*stream);
    if (is_extended && a)
        return (struct launch){(CUfunction)b, (void **)c, (void **)d};
    return (struct launch){has_extra || is_cooperative ? (CUfunction)a : NULL, (void **)j,
                           has_extra ? (void **)k : NULL};
}

static SLOW_PATH CUresult launch_with_pages(enum driver_entry entry, FORWARDED_PARAMETERS)
{
    CUstream stream;
    struct launch kernel = describe(entry, &stream, FORWARDED_ARGUMENTS);
    return TIMED_IF_ON_HOST(
        kernel.function && process_active() ? paging_note_launch(&kernel) : NULL, stream,
        RETRY_ON_OOM(request_anywhere(), call_through_gate(entry, FORWARDED_ARGUMENTS)));
}

static SEPARATE_FAST_PATH CUresult launch(enum driver_entry entry, FORWARDED_PARAMETERS)
{
    if (UNLIKELY(paging_watches_launches()))
        return launch_with_pages(entry, FORWARDED_ARGUMENTS);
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
