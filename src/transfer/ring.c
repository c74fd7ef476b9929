#include "transfer/ring.h"

#include "allocator/calls/allocate.h"
#include "allocator/calls/free.h"
#include "allocator/device/process.h"
#include "allocator/memory/background.h"
#include "base/clock.h"
#include "base/thread.h"
#include "driver/driver.h"
#include "host/host_room.h"
#include "profile/stacks/call.h"
#include "profile/stacks/scope.h"

#define KEPT_FOR SECOND
#define LONGEST_WAIT_FOR_TURN SECOND
#define TIME_FOR_A_PIECE (200 * MICROSECOND)
#define REST_AFTER_FAILURE (10 * SECOND)

static struct ring rings[SETTINGS_MAX_DEVICES];
static _Atomic uint64_t resting_until;

/* Where the context has ended, its buffers and events have gone with it. */
static void forget_if_dead(struct ring *ring)
{
    if (!ring->context || context_is(ring->context, ring->context_id))
        return;
    for (struct ring_slot *slot = ring->slots; slot < ring->slots + RING_SLOTS; slot++)
        *slot = (struct ring_slot){0};
    ring->last_use = NULL;
    ring->context = NULL;
}

static bool hold_context(const struct ring *ring)
{
    struct context *context = ring->context;
    device_lock(context->device);
    bool is_held = context_hold_relock(context);
    bool is_same = context_is(context, ring->context_id);
    if (is_held && !is_same)
        context_drop(context);
    device_unlock(context->device);
    return is_held && is_same;
}

static void drop_context(struct context *context)
{
    device_lock(context->device);
    context_drop(context);
    device_unlock(context->device);
}

/* Needs the context held. */
static bool device_has_finished(struct ring *ring)
{
    if (ring->last_use && driver_check_event(ring->last_use, false) != CUDA_ERROR_NOT_READY)
        ring->last_use = NULL;
    return !ring->last_use;
}

/* The buffers go to the pinned pool, which knows when it can release them without stalling a
 * launch. */
static void give_up(struct ring *ring)
{
    struct context *context = ring->context;
    if (!hold_context(ring))
        return;
    if (device_has_finished(ring)) {
        for (struct ring_slot *slot = ring->slots; slot < ring->slots + RING_SLOTS; slot++) {
            if (slot->event)
                DRIVER(cuEventDestroy_v2, slot->event);
            if (slot->buffer)
                free_unused_pinned(slot->buffer);
            *slot = (struct ring_slot){0};
        }
        ring->context = NULL;
    }
    drop_context(context);
}

static void give_up_if_idle(struct device *device)
{
    struct ring *ring = &rings[device->ordinal];
    if (atomic_exchange(&ring->is_taken, true))
        return;
    forget_if_dead(ring);
    if (ring->context && clock_now() - ring->returned_at > KEPT_FOR)
        give_up(ring);
    ring->is_taken = false;
}

/* The driver frees one slot within a millisecond, so each is a block by itself. */
static bool equip_slot(struct ring_slot *slot)
{
    ALLOCATION_BY("cuMemHostAlloc");
    CUdeviceptr buffer = 0;
    struct block_request request = {RING_SLOT_SIZE, .pinned = true, .dispensable = true};
    if (DRIVER(cuEventCreate, &slot->event, CU_EVENT_DISABLE_TIMING) == CUDA_SUCCESS)
        allocate_as(&buffer, &request);
    slot->buffer = (char *)buffer;
    return buffer != 0;
}

static bool equip(struct ring *ring, struct context *context)
{
    if (clock_now() < resting_until)
        return false;
    ring->context = context;
    ring->context_id = context->id;
    background_add_task(give_up_if_idle);
    /* In a scope, so that a report does not put it down to the program. */
    bool named = scope_push("gpupool's copy ring") == SCOPE_PUSHED;
    bool equipped = host_room("") >= RING_SLOTS * RING_SLOT_SIZE;
    for (size_t i = 0; equipped && i < RING_SLOTS; i++)
        equipped = equip_slot(&ring->slots[i]);
    if (named)
        scope_pop();
    if (equipped)
        return true;
    give_up(ring);
    resting_until = clock_now() + REST_AFTER_FAILURE;
    if (process_settings()->copy_threads != SETTINGS_AUTO_THREADS)
        MESSAGE_ONCE("cannot pin %s for GPUPOOL_COPY_THREADS; copies go to the driver",
                     SIZE_TEXT(RING_SLOTS * RING_SLOT_SIZE));
    return false;
}

static bool make_ready(struct ring *ring, struct context *context)
{
    forget_if_dead(ring);
    bool is_ours = ring->context ? ring->context == context : equip(ring, context);
    if (!is_ours || !hold_context(ring))
        return false;
    for (uint64_t end = ring->returned_at + TIME_FOR_A_PIECE; !device_has_finished(ring);) {
        if (clock_now() > end) {
            drop_context(context);
            return false;
        }
    }
    return true;
}

struct ring *ring_take(struct context *context)
{
    struct ring *ring = &rings[context->device->ordinal];
    if (!thread_take_flag(&ring->is_taken, LONGEST_WAIT_FOR_TURN))
        return NULL;
    if (make_ready(ring, context))
        return ring;
    ring->is_taken = false;
    return NULL;
}

void ring_return(struct ring *ring)
{
    drop_context(ring->context);
    ring->returned_at = clock_now();
    ring->is_taken = false;
}
