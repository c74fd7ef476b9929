#include "allocator/calls/teardown.h"

#include <string.h>
#include <utlist.h>

#include "allocator/device/capture.h"
#include "allocator/device/events.h"
#include "allocator/device/process.h"
#include "allocator/memory/mapping.h"
#include "allocator/reuse/async_free.h"
#include "allocator/reuse/deferred.h"
#include "allocator/unpooled/charges.h"
#include "driver/driver.h"

static bool concerns(struct teardown teardown, const struct context *context)
{
    return (teardown.ordinal == TEARDOWN_ANY_DEVICE ||
            teardown.ordinal == context->device->ordinal) &&
           (!teardown.handle || teardown.handle == context->handle);
}

/* One at a time and in list order, so that two teardowns cannot wait for each other. */
static void close_context(struct teardown teardown, struct context *context)
{
    while (context_is_closing(context) && concerns(teardown, context))
        device_pause_relock(context->device);
    if (context->id == 0 || !concerns(teardown, context))
        return;
    context->closing++;
    context->closer = pthread_self();
    while (context->holders > 0)
        device_pause_relock(context->device);
}

/* The driver has freed the ordinary segments already; freeing them again could hit a new owner's.
 */
static void forget_relock(struct context *context)
{
    size_t off_card = mapping_release_dead_relock(&context->heap);
    async_free_forget(context);
    deferred_forget(context);
    capture_forget(context);
    charges_forget(context);
    FOR_EACH_HEAP (heap, context) {
        events_teardown(heap);
        pool_forget(&heap->pool);
    }
    context->device->ledger.card.off_card -= off_card;
    memset(context->peer_links, 0, sizeof context->peer_links);
    context->peer_devices = 0;
    context->fault = CUDA_SUCCESS;
    context_mark_dead(context);
}

/* A release destroys the context only if it was the last, which the driver does not tell. */
static bool has_died(struct context *context)
{
    unsigned long long id = 0;
    device_unlock(context->device);
    CUresult result = DRIVER(cuCtxGetId, context->handle, &id);
    device_lock(context->device);
    return result == CUDA_SUCCESS
               ? id != context->id
               : result == CUDA_ERROR_CONTEXT_IS_DESTROYED || result == CUDA_ERROR_INVALID_CONTEXT;
}

static void reopen_context(struct teardown teardown, struct context *context, CUresult result)
{
    if (!context->closing || context_is_closing(context) || !concerns(teardown, context))
        return;
    if (context->id != 0 && ((teardown.certain && result == CUDA_SUCCESS) || has_died(context)))
        forget_relock(context);
    context->closing--;
}

void teardown_begin(struct teardown teardown)
{
    if (!process_active())
        return;
    FOR_EACH_DEVICE (device) {
        struct context *context;
        device_lock(device);
        LL_FOREACH (device->contexts, context)
            close_context(teardown, context);
        device_unlock(device);
    }
}

CUresult teardown_end(struct teardown teardown, CUresult result)
{
    if (!process_active())
        return result;
    FOR_EACH_DEVICE (device) {
        struct context *context;
        device_lock(device);
        LL_FOREACH (device->contexts, context)
            reopen_context(teardown, context, result);
        device_unlock(device);
    }
    return result;
}
