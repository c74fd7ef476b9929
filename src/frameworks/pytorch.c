#include "frameworks/pytorch.h"

#include "allocator/calls/remedies.h"
#include "allocator/device/capture.h"
#include "allocator/device/process.h"
#include "allocator/failure/announce.h"
#include "allocator/lookup/current.h"
#include "allocator/memory/spill_ending.h"
#include "allocator/paging/paging.h"
#include "allocator/status/sample.h"
#include "profile/live/recovery.h"
#include "profile/stacks/call.h"
#include "profile/stacks/stack.h"

static bool is_counted(uint32_t device)
{
    return watch_has(WATCH_TENSORS) && live_is_open(device);
}

static SLOW_PATH void log_tensor(const struct tensor_change *change)
{
    struct event event = {.type = change->size < 0 ? EVENT_TENSOR_FREE : EVENT_TENSOR_ALLOC,
                          .device = change->device,
                          .ptr = change->address,
                          .size =
                              change->size < 0 ? -(uint64_t)change->size : (uint64_t)change->size};
    if (change->size > 0) {
        event.thread = call_thread();
        event.stack = stack_current(NULL);
        writer_keep_up();
    }
    queue_add(&event, 0);
}

/* Until a log has had any, its readers take the whole cache for memory in use. */
static SLOW_PATH void log_first_totals(uint32_t device)
{
    struct event totals;
    if (queue_wants(EVENT_ALLOC) && live_totals(device, TOTALS_OF_INTERVAL, &totals))
        sample_to_log(totals);
}

static void note_for_spilling(const struct tensor_change *change)
{
    struct device *device = process_was_active() ? device_at((int)change->device) : NULL;
    if (!device)
        return;
    paging_note_tensor(device, change->address, change->size);
    ending_note_tensor(device, change);
}

void pytorch_note_tensor(const struct tensor_change *change)
{
    if (change->size > 0)
        remedies_end_tensor();
    if (UNLIKELY(capture_any_open_outside(FRAMEWORK_PYTORCH)))
        live_note_capture(FRAMEWORK_PYTORCH);
    if (UNLIKELY(watch_has(WATCH_SPILLING)))
        note_for_spilling(change);
    if (UNLIKELY(!is_counted(change->device)))
        return;
    uint64_t size = change->size > 0 ? (uint64_t)change->size : 0;
    if (UNLIKELY(watch_has(WATCH_LOG)) && process_settings()->stacks &&
        queue_wants(EVENT_TENSOR_ALLOC) && change->size != 0)
        log_tensor(change);
    bool is_named = size > 0 && UNLIKELY(live_names_tensor(change));
    if (UNLIKELY(live_note_tensor(change, is_named ? call_note_tensor_site() : NULL)))
        log_first_totals(change->device);
    if (UNLIKELY(watch_has(WATCH_RECOVERY)) && size > 0)
        recovery_note(change->device, KIND_DEVICE, size);
}

/* `last` is whatever PyTorch was last refused on this thread. */
static void report_failure(struct device *device, size_t size, struct last_refusal last)
{
    bool asked_driver = last.cause && last.kind != KIND_PINNED;
    struct event oom = {.type = EVENT_TENSOR_OOM,
                        .size = size,
                        .kind = asked_driver ? last.kind : KIND_DEVICE,
                        .cause = asked_driver ? last.cause : CAUSE_FRAMEWORK};
    if (asked_driver && last.expected_retry && device->ledger.card.policy.spill > 0)
        MESSAGE_ONCE("cannot spill %s of device %d to host memory: PyTorch neither emptied its "
                     "cache nor asked again, as inside use_mem_pool. Call torch.cuda.empty_cache() "
                     "before entering the pool.",
                     SIZE_TEXT(size), device->ordinal);
    announce_failure(device, oom, call_note_tensor_site(), NULL);
}

void pytorch_note_failure(const struct tensor_change *request)
{
    struct last_refusal last = remedies_end_tensor();
    /* A first request that PyTorch refuses itself comes before any call to the driver. */
    if (process_was_active() && !device_at((int)request->device))
        context_current();
    if (!is_counted(request->device))
        return;
    struct tensor_change totals = *request;
    totals.size = 0;
    live_note_tensor(&totals, NULL);
    call_note_stack();
    struct device *device = device_at((int)request->device);
    if (device)
        report_failure(device, (size_t)request->size, last);
}
