#include "allocator/device/context.h"

#include <stdlib.h>
#include <utlist.h>

#include "allocator/device/process.h"
#include "driver/driver.h"

static atomic_uint living;

struct context *context_find(struct device *device, unsigned long long id)
{
    struct context *context;
    ASSERT_LOCKED(&device->lock);
    LL_SEARCH_SCALAR(device->contexts, context, id, id);
    return context;
}

static bool init_heap(struct heap *heap, struct context *context, const struct backing *backing,
                      unsigned flags)
{
    struct device *device = context->device;
    heap->context = context;
    heap->backing = backing;
    heap->flags = flags;
    struct usage *on_host = backing->is_spilled ? &device->ledger.spilled : &device->ledger.pinned;
    return pool_init(&heap->pool, backing->is_on_card ? &device->ledger.card : on_host);
}

static struct context *unused_record(struct device *device)
{
    struct context *context;
    LL_FOREACH (device->contexts, context)
        if (context->id == 0 && !context->closing)
            return context;

    if (!(context = calloc(1, sizeof *context)))
        return NULL;
    context->device = device;
    if (!init_heap(&context->heap, context, &backing_device, 0)) {
        free(context);
        return NULL;
    }
    LL_APPEND(device->contexts, context);
    return context;
}

struct context *context_find_or_add(struct device *device, CUcontext handle, unsigned long long id)
{
    struct context *context = context_find(device, id);
    if (!context && (context = unused_record(device))) {
        context->handle = handle;
        context->id = id;
        living++;
    }
    return context;
}

struct heap *context_heap(struct context *context, const struct backing *backing, unsigned flags)
{
    struct heap *last = NULL;
    ASSERT_LOCKED(&context->device->lock);
    FOR_EACH_HEAP (heap, context) {
        if (heap->backing == backing && heap->flags == flags)
            return heap;
        last = heap;
    }
    struct heap *made = calloc(1, sizeof *made);
    if (!made || !init_heap(made, context, backing, flags)) {
        free(made);
        return NULL;
    }
    return last->next = made;
}

const struct context *context_known_as(CUcontext handle)
{
    FOR_EACH_DEVICE (device) {
        const struct context *context;
        device_lock(device);
        LL_FOREACH (device->contexts, context)
            if (context->id != 0 && context->handle == handle)
                break;
        device_unlock(device);
        if (context)
            return context;
    }
    return NULL;
}

unsigned context_count(void)
{
    return living;
}

void context_count_green(bool made)
{
    living += made ? 1 : -1U;
}

void context_mark_dead(struct context *context)
{
    ASSERT_LOCKED(&context->device->lock);
    context->id = 0;
    living--;
}

bool context_is_closing(const struct context *context)
{
    ASSERT_LOCKED(&context->device->lock);
    return context->closing && !pthread_equal(context->closer, pthread_self());
}

bool context_hold_relock(struct context *context)
{
    while (context_is_closing(context))
        device_pause_relock(context->device);
    if (context->id == 0)
        return false;
    context->holders++;
    return true;
}

void context_drop(struct context *context)
{
    ASSERT_LOCKED(&context->device->lock);
    context->holders--;
}

size_t context_used_on_card_relock(struct context *context)
{
    size_t used = 0;
    bool pushed;
    if (context_is_closing(context) || !context_hold_relock(context))
        return 0;
    device_unlock(context->device);
    if (driver_enter_context(context->handle, &pushed) == CUDA_SUCCESS)
        used = device_measure_card(context->device).used;
    driver_leave_context(pushed);
    device_lock(context->device);
    context_drop(context);
    return used;
}

void context_measure_card_relock(struct context *context)
{
    struct device *device = context->device;
    size_t used = context_used_on_card_relock(context);
    if (used > 0)
        usage_note_free_on_card(&device->ledger.card, size_left(device->capacity, used));
}

size_t context_used_on_device(struct device *device)
{
    size_t used = 0;
    device_lock(device);
    for (struct context *context = device->contexts; context && !used; context = context->next)
        used = context_used_on_card_relock(context);
    device_unlock(device);
    return used;
}

bool context_visit_all(const struct context *except, uint64_t ordinals,
                       bool (*visit)(struct context *peer))
{
    bool all = true;
    FOR_EACH_DEVICE (device) {
        if (!(ordinals >> device->ordinal & 1))
            continue;
        device_lock(device);
        for (struct context *other = device->contexts; other && all; other = other->next)
            all = other == except || visit(other);
        device_unlock(device);
    }
    return all;
}

void context_retire_forked_blocks(struct heap *heap)
{
    ASSERT_LOCKED(&heap->context->device->lock);
    unsigned forks = process_fork_count();
    if (heap->forks_seen != forks)
        pool_mark_forked(&heap->pool);
    heap->forks_seen = forks;
}
