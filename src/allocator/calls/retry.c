#include "allocator/calls/retry.h"

#include "allocator/device/events.h"
#include "allocator/device/process.h"
#include "allocator/lookup/current.h"
#include "allocator/lookup/open.h"
#include "allocator/reclaim/frameworks.h"
#include "allocator/reclaim/quiet.h"
#include "allocator/reclaim/release.h"
#include "allocator/spill/handles.h"
#include "driver/driver.h"

static struct device *device_of(const struct context *context)
{
    return context ? context->device : NULL;
}

struct retry_scope retry_in_context(void)
{
    return (struct retry_scope){.device = process_active() ? device_of(context_current()) : NULL};
}

struct retry_scope retry_for_stream(CUstream stream)
{
    return (struct retry_scope){.device =
                                    process_active() ? device_of(context_of_stream(stream)) : NULL};
}

struct retry_scope retry_on_device(CUdevice ordinal)
{
    return (struct retry_scope){.device = process_active() ? open_device(ordinal) : NULL};
}

struct retry_scope retry_anywhere(void)
{
    return (struct retry_scope){retry_in_context().device, .maybe_elsewhere = process_active()};
}

static bool release_from(struct device *device, const struct usage *usage)
{
    device_lock(device);
    bool any = usage_may_shrink(usage);
    if (any) {
        release_finish_frees_relock(device);
        release_cache_relock(device, usage);
    }
    /* The background thread may have released it all since the call failed. */
    any |= device->idle_releases_begun > 0;
    device_unlock(device);
    return any;
}

static bool release_own_cache(struct retry_scope scope)
{
    return scope.device && release_from(scope.device, &scope.device->usage);
}

static bool cut_handles(struct retry_scope scope)
{
    if (!scope.device)
        return false;
    device_lock(scope.device);
    bool any = quiet_cut_relock(scope.device, SIZE_MAX) > 0;
    device_unlock(scope.device);
    return any;
}

static bool ask_frameworks(struct retry_scope scope)
{
    if (!scope.device || !frameworks_reclaim(scope.device, scope.kind, 0))
        return false;
    release_own_cache(scope);
    cut_handles(scope);
    return true;
}

static bool ask_neighbours(struct retry_scope scope)
{
    return scope.device && neighbours_ask(shared_folder().path, scope.device->card,
                                          !frameworks_asker_will_retry(scope.kind));
}

static bool release_spilled(struct device *device)
{
    device_lock(device);
    bool any = device->spill.spells > 0 && handles_release_all_spilled_relock(device) > 0;
    device_unlock(device);
    return any;
}

static bool release_everything(struct retry_scope scope)
{
    bool any = false;
    if (!scope.maybe_elsewhere)
        return false;
    FOR_EACH_DEVICE (device) {
        any |= release_from(device, &device->pinned);
        any |= release_spilled(device);
        any |= device != scope.device && release_from(device, &device->usage);
        any |= device != scope.device && cut_handles((struct retry_scope){.device = device});
    }
    return any;
}

static const struct retry_step {
    bool (*release)(struct retry_scope scope);
    enum event_step name;
} steps[] = {{release_own_cache, STEP_CACHE},
             {cut_handles, STEP_CACHE},
             {ask_frameworks, STEP_FRAMEWORKS},
             {ask_neighbours, STEP_NEIGHBOURS},
             {release_everything, STEP_CACHE}};

#define STEPS (sizeof steps / sizeof *steps)

static bool release_next(struct retry_scope scope, unsigned *step)
{
    while (*step < STEPS)
        if (steps[(*step)++].release(scope))
            return true;
    return false;
}

bool retry_after_release(struct retry_scope scope, unsigned *step)
{
    if (!release_next(scope, step))
        return false;
    events_retry(scope.device, KIND_NONE, 0, CAUSE_NONE, steps[*step - 1].name);
    return true;
}

CUresult retry_create_event(CUevent *event, unsigned flags)
{
    return RETRY_ON_OOM(retry_in_context(), DRIVER(cuEventCreate, event, flags));
}

static bool card_lacks(size_t size)
{
    size_t free_bytes = 0;
    size_t total = 0;
    return DRIVER(cuMemGetInfo_v2, &free_bytes, &total) == CUDA_SUCCESS && free_bytes < size;
}

void retry_release_for_managed(size_t size)
{
    struct retry_scope scope = retry_in_context();
    /* A job that pages by design would have the frameworks start afresh at each allocation. */
    for (const struct retry_step *step = steps; step < steps + STEPS; step++)
        if (step->name != STEP_FRAMEWORKS && scope.device && card_lacks(size))
            step->release(scope);
}
