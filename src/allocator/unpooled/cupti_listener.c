#include "allocator/unpooled/cupti_listener.h"

#include "allocator/unpooled/charges.h"
#include "driver/array_size.h"
#include "driver/driver.h"
#include "profile/stacks/call.h"

#define ID(symbol) CUPTI_DRIVER_TRACE_CBID_##symbol

/* X(symbol, kind, its output, its size), where `p` has the call's arguments. */
#define ALLOCATIONS(X)                                                              \
    X(cuMemAlloc_v2, KIND_DEVICE, p->dptr, p->bytesize)                             \
    X(cuMemAllocPitch_v2, KIND_DEVICE, p->dptr,                                     \
      (succeeded ? *p->pPitch : p->WidthInBytes) * p->Height)                       \
    X(cuMemAllocManaged, KIND_MANAGED, p->dptr, p->bytesize)                        \
    X(cuMemAllocAsync, KIND_ASYNC, p->dptr, p->bytesize)                            \
    X(cuMemAllocAsync_ptsz, KIND_ASYNC, p->dptr, p->bytesize)                       \
    X(cuMemAllocFromPoolAsync, KIND_ASYNC, p->dptr, p->bytesize)                    \
    X(cuMemAllocFromPoolAsync_ptsz, KIND_ASYNC, p->dptr, p->bytesize)               \
    X(cuMemHostAlloc, KIND_PINNED, p->pp, p->bytesize)                              \
    X(cuMemAllocHost_v2, KIND_PINNED, p->pp, p->bytesize)                           \
    X(cuMemCreate, KIND_MAPPED, p->handle, p->size)                                 \
    X(cuArrayCreate_v2, KIND_ARRAY, p->pHandle, array_size_flat(p->pAllocateArray)) \
    X(cuArray3DCreate_v2, KIND_ARRAY, p->pHandle, array_size(p->pAllocateArray, 1)) \
    X(cuMipmappedArrayCreate, KIND_ARRAY, p->pHandle,                               \
      array_size(p->pMipmappedArrayDesc, p->numMipmapLevels))

/* X(symbol, the claims that it ends, their first key, their span) */
#define FREES(X)                                      \
    X(cuMemFree_v2, CLAIM_ADDRESS, p->dptr, 1)        \
    X(cuMemFreeAsync, CLAIM_ADDRESS, p->dptr, 1)      \
    X(cuMemFreeAsync_ptsz, CLAIM_ADDRESS, p->dptr, 1) \
    X(cuMemFreeHost, CLAIM_ADDRESS, p->p, 1)          \
    X(cuMemRelease, CLAIM_HANDLE, p->handle, 1)       \
    X(cuMemUnmap, CLAIM_MAPPING, p->ptr, p->size)     \
    X(cuArrayDestroy, CLAIM_ARRAY, p->hArray, 1)      \
    X(cuMipmappedArrayDestroy, CLAIM_ARRAY, p->hMipmappedArray, 1)

#define LIST_ID(symbol, ...) ID(symbol),
#define ARGUMENTS_OF(symbol) const symbol##_params *p = data->functionParams

static const CUpti_CallbackId calls[] = {ALLOCATIONS(LIST_ID) FREES(LIST_ID) ID(cuMemMap),
                                         ID(cuMemRetainAllocationHandle), 0};

/* As the hook would have named it in the log. */
static const char *name_of(CUpti_CallbackId call)
{
    switch (call) {
#define NAME(symbol, ...) \
    case ID(symbol):      \
        return driver_procedure_name(ENTRY_##symbol);
        ALLOCATIONS(NAME)
        FREES(NAME)
    default:
        return NULL;
    }
}

/* What a call keeps from its entry to its exit. The driver's calls do not nest. */
static THREAD_LOCAL struct {
    bool entered;
    bool began;
    struct claim *claims;
} current;

static struct claim *claims_ended_by(CUpti_CallbackId call, const CUpti_CallbackData *data)
{
    switch (call) {
#define TAKE(symbol, kind, key, span)                     \
    case ID(symbol): {                                    \
        ARGUMENTS_OF(symbol);                             \
        return charges_take(kind, (uint64_t)(key), span); \
    }
        FREES(TAKE) // NOLINT(bugprone-branch-clone)
    default:
        return NULL;
    }
}

/* No CUDA may be called in here, so the context is looked for among those that we know. */
static void note(const CUpti_CallbackData *data, enum event_kind kind, uint64_t key, size_t size)
{
    uint32_t ordinal = 0;
    call_note_stack();
    cupti.cuptiGetDeviceId(data->context, &ordinal);
    struct event event = {.type = key ? EVENT_ALLOC : EVENT_OOM,
                          .device = ordinal,
                          .ptr = key,
                          .size = size,
                          .kind = kind,
                          .source = SOURCE_CUPTI,
                          .cause = kind == KIND_PINNED ? CAUSE_HOST : CAUSE_CARD};
    if (key) {
        charges_note(event, context_known_as(data->context));
        return;
    }
    call_log(event);
    writer_flush();
}

static void note_allocation(CUpti_CallbackId call, const CUpti_CallbackData *data, bool succeeded)
{
    switch (call) {
#define NOTE(symbol, kind, output, size)                               \
    case ID(symbol): {                                                 \
        ARGUMENTS_OF(symbol);                                          \
        note(data, kind, succeeded ? (uint64_t)*(output) : 0, (size)); \
        break;                                                         \
    }
        ALLOCATIONS(NOTE) // NOLINT(bugprone-branch-clone)
    default:
        break;
    }
}

static void note_sharing(CUpti_CallbackId call, const CUpti_CallbackData *data)
{
    if (call == ID(cuMemMap)) {
        ARGUMENTS_OF(cuMemMap);
        charges_note_mapping(p->handle, p->ptr, p->size);
    } else if (call == ID(cuMemRetainAllocationHandle)) {
        ARGUMENTS_OF(cuMemRetainAllocationHandle);
        charges_note_retain(*p->handle, (uintptr_t)p->addr);
    }
}

static void hear_exit(CUpti_CallbackId call, const CUpti_CallbackData *data)
{
    CUresult result = *(const CUresult *)data->functionReturnValue;
    charges_settle(current.claims, result);
    if (result == CUDA_SUCCESS || result == CUDA_ERROR_OUT_OF_MEMORY)
        note_allocation(call, data, result == CUDA_SUCCESS);
    if (result == CUDA_SUCCESS)
        note_sharing(call, data);
    call_leave_hook(&current.began);
    current.entered = false;
}

static void hear(CUpti_CallbackId call, const CUpti_CallbackData *data)
{
    if (driver_is_in_our_call())
        return;
    if (data->callbackSite == CUPTI_API_EXIT && current.entered) {
        hear_exit(call, data);
    } else if (data->callbackSite == CUPTI_API_ENTER && queue_is_open()) {
        current.entered = true;
        current.began = call_enter_hook(name_of(call), false);
        current.claims = claims_ended_by(call, data);
    }
}

const struct driver_listener cupti_listener = {calls, hear};
