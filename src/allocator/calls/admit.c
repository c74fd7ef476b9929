#include "allocator/calls/admit.h"

#include "allocator/calls/oom_report.h"
#include "allocator/lookup/current.h"
#include "allocator/reclaim/frameworks.h"
#include "allocator/reclaim/quiet.h"
#include "allocator/reclaim/release.h"
#include "allocator/reclaim/retained.h"

static bool count(struct usage *usage, enum event_kind kind, size_t size)
{
    return kind == KIND_ASYNC ? usage_add_stream_ordered(usage, size)
                              : usage_add_unpooled(usage, size);
}

static bool count_after_caches_relock(struct device *device, enum event_kind kind, size_t size,
                                      struct attempt *attempt)
{
    struct usage *usage = &device->usage;
    release_finish_frees_relock(device);
    attempt->released += release_cache_relock(device, usage);
    attempt->reclaimed = true;
    if (count(usage, kind, size))
        return true;
    attempt->released += quiet_cut_relock(device, size);
    retained_release_relock(device, size);
    return count(usage, kind, size);
}

static struct attempt refusal_of(size_t size)
{
    return (struct attempt){.growth = growth_exact(size), .limit_refused = true};
}

bool admit_reserve(struct device *device, enum event_kind kind, size_t size,
                   struct attempt *attempt)
{
    *attempt = refusal_of(size);
    device_lock(device);
    bool fits = count(&device->usage, kind, size);
    if (!fits && size <= device->usage.policy.limit) {
        fits = count_after_caches_relock(device, kind, size, attempt);
        attempt->asked_frameworks = !fits && frameworks_reclaim_relock(device, kind, size);
        if (attempt->asked_frameworks)
            fits = count_after_caches_relock(device, kind, size, attempt);
    }
    device_unlock(device);
    return fits;
}

static CUresult refuse(struct device *device, enum event_kind kind, const struct attempt *attempt)
{
    oom_report(device, (struct refusal){kind, attempt->growth.request, CAUSE_LIMIT, attempt});
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult admit_refuse(struct device *device, enum event_kind kind, size_t size)
{
    struct attempt attempt = refusal_of(size);
    return refuse(device, kind, &attempt);
}

static CUresult admit(struct charge **charge, struct device *device, const struct context *context,
                      enum event_kind kind, size_t size)
{
    if (!device || size == 0)
        return CUDA_SUCCESS;
    struct attempt attempt;
    if (!admit_reserve(device, kind, size, &attempt))
        return refuse(device, kind, &attempt);
    *charge = charges_create(device, context, kind, size);
    return CUDA_SUCCESS;
}

CUresult admit_in_context(struct charge **charge, enum event_kind kind, size_t size)
{
    struct context *context = context_current();
    return admit(charge, context ? context->device : NULL, context, kind, size);
}

CUresult admit_stream_ordered(struct charge **charge, struct device *device, size_t size)
{
    return admit(charge, device, NULL, KIND_ASYNC, size);
}

void admit_finish(struct charge *charge, CUresult result, uint64_t key)
{
    struct device *device = charge->device;
    enum event_kind kind = charge->kind;
    size_t size = charge->size;
    if (key)
        charges_open(charge, key);
    else
        charges_discard(charge);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        oom_report(device, (struct refusal){kind, size, .cause = CAUSE_CARD});
}
