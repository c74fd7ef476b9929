#include "allocator/calls/admit.h"

#include "allocator/calls/oom_report.h"
#include "allocator/device/capture.h"
#include "allocator/lookup/current.h"
#include "allocator/lookup/open.h"
#include "allocator/reclaim/release.h"

static bool reserve(struct device *device, size_t size, struct attempt *attempt)
{
    struct usage *usage = &device->usage;
    device_lock(device);
    if (!usage_within_limit(usage, size) && size <= usage->policy.limit) {
        release_finish_frees_relock(device);
        attempt->released = release_cache_relock(device, usage);
        attempt->reclaimed = true;
    }
    bool fits = usage_add_unpooled(usage, size);
    device_unlock(device);
    return fits;
}

static CUresult admit(struct charge **charge, struct device *device, const struct context *context,
                      enum event_kind kind, size_t size)
{
    if (!device || size == 0)
        return CUDA_SUCCESS;
    struct attempt attempt = {.growth = growth_exact(size), .limit_refused = true};
    if (!reserve(device, size, &attempt)) {
        oom_report_log(device, kind, size, CAUSE_LIMIT);
        oom_report_print(device, &attempt);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *charge = charges_create(device, context, kind, size);
    return CUDA_SUCCESS;
}

CUresult admit_in_context(struct charge **charge, enum event_kind kind, size_t size)
{
    struct context *context = context_current();
    return admit(charge, context ? context->device : NULL, context, kind, size);
}

CUresult admit_on_stream(struct charge **charge, CUstream stream, size_t size)
{
    /* A captured allocation is the graph's, which takes and frees it out of our sight. */
    bool is_captured = capture_status(stream) != CU_STREAM_CAPTURE_STATUS_NONE;
    struct context *context = is_captured ? NULL : context_of_stream(stream);
    return admit(charge, context ? context->device : NULL, NULL, KIND_ASYNC, size);
}

CUresult admit_on_device(struct charge **charge, CUdevice ordinal, size_t size)
{
    return admit(charge, open_device(ordinal), NULL, KIND_MAPPED, size);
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
        oom_report_log(device, kind, size, CAUSE_CARD);
}
