#include "allocator/calls/request.h"

#include "allocator/calls/remedies.h"
#include "allocator/device/process.h"
#include "allocator/failure/announce.h"
#include "allocator/lookup/current.h"
#include "allocator/lookup/open.h"
#include "allocator/unpooled/charges.h"
#include "driver/driver.h"
#include "profile/live/live.h"

static struct request request_for(const struct context *context, enum event_kind kind, size_t size)
{
    return (struct request){context ? context->device : NULL, kind, .size = size};
}

struct request request_in_context(enum event_kind kind, size_t size)
{
    return request_for(process_active() ? context_current() : NULL, kind, size);
}

struct request request_on_stream(CUstream stream, enum event_kind kind, size_t size)
{
    return request_for(process_active() ? context_of_stream(stream) : NULL, kind, size);
}

struct request request_on_device(CUdevice ordinal, enum event_kind kind, size_t size)
{
    return (struct request){process_active() ? open_device(ordinal) : NULL, kind, .size = size};
}

SLOW_PATH struct request request_anywhere(void)
{
    struct request request = request_in_context(KIND_NONE, 0);
    request.maybe_elsewhere = process_active();
    return request;
}

static bool next_remedy_relock(struct request *request)
{
    enum remedy remedy;
    do
        remedy = ladder_next(&request->attempt, remedies_apply_relock, request);
    while (remedy < REMEDY_HOST_MEMORY && !ladder_asks_after(remedy));
    return remedy < REMEDY_HOST_MEMORY;
}

SLOW_PATH bool request_again(struct request *request)
{
    if (request->device)
        device_lock(request->device);
    bool goes_on = next_remedy_relock(request);
    if (request->device)
        device_unlock(request->device);
    return goes_on;
}

bool request_admit(struct request *request)
{
    struct device *device = request->device;
    if (!request->needs_admission || !device || request->size == 0)
        return true;
    bool (*count)(struct usage *, size_t) =
        request->kind == KIND_ASYNC ? usage_add_stream_ordered : usage_add_unpooled;
    device_lock(device);
    do
        request->is_admitted = count(&device->ledger.card, request->size);
    while ((request->attempt.limit_refused = !request->is_admitted) && next_remedy_relock(request));
    device_unlock(device);
    return request->is_admitted;
}

void request_settle(struct request *request, const struct context *context, uint64_t key)
{
    struct charge *charge = request->is_admitted ? charges_create(request->device, context,
                                                                  request->kind, request->size)
                                                 : NULL;
    request->is_admitted = false;
    if (charge && request->retention != RETENTION_NONE) {
        charge->source = SOURCE_STREAM_POOL;
        charge->is_hit = request->retention == RETENTION_HIT;
    }
    if (charge && key)
        charges_open(charge, key);
    else if (charge)
        charges_discard(charge);
}

/* PyTorch says so itself where a refusal is the end of a tensor's request. */
static bool is_provisional(const struct request *request)
{
    if (!request->caller.is_pytorchs)
        return request->own_retry == RETRY_EXPECTED;
    return request->kind != KIND_PINNED && process_settings()->tensors &&
           !live_is_tensor_block(request->kind, &request->caller) &&
           live_expects_reports((uint32_t)request->device->ordinal);
}

CUresult request_report(struct request *request, CUresult result)
{
    if (result != CUDA_ERROR_OUT_OF_MEMORY || !request->device)
        return result;
    if (attempt_has_had(&request->attempt, REMEDY_HOST_MEMORY))
        remedies_explain_unspilled(request);
    if (!request->usage)
        request->attempt.growth = growth_exact(request->size);
    remedies_note_refusal(request);
    struct event oom = {.type = EVENT_OOM,
                        .size = request->size,
                        .kind = request->kind,
                        .cause = remedies_cause_of(request),
                        .provisional = is_provisional(request)};
    announce_failure(request->device, oom, &request->caller, &request->attempt);
    return result;
}

CUresult request_create_event(CUevent *event, unsigned flags)
{
    return RETRY_ON_OOM(request_in_context(KIND_NONE, 0), DRIVER(cuEventCreate, event, flags));
}

static bool card_lacks(size_t size)
{
    size_t free_bytes = 0;
    size_t total = 0;
    return DRIVER(cuMemGetInfo_v2, &free_bytes, &total) == CUDA_SUCCESS && free_bytes < size;
}

void request_make_room(size_t size)
{
    struct request request = request_in_context(KIND_NONE, 0);
    request.is_precaution = true;
    while (request.device && card_lacks(size) && request_again(&request))
        continue;
}
