#include "allocator/reclaim/quiet.h"

#include "allocator/device/capture.h"
#include "allocator/device/launch_gate.h"
#include "allocator/mapping/cut.h"
#include "allocator/reclaim/idle.h"
#include "pool/range.h"

#define LONGEST_PATIENCE (60 * SECOND)
#define LONGEST_DRAIN (3 * SECOND)

static bool has_anything_to_cut(const struct device *device, size_t wanted)
{
    for (const struct context *context = device->contexts; context; context = context->next)
        if (context->heap.has_handles_on_host ||
            (wanted > 0 && range_next_to_cut(&context->heap.pool)))
            return true;
    return false;
}

static bool await_quiet(uint64_t timeout)
{
    uint64_t deadline = clock_now() + timeout;
    for (;;) {
        enum idle_state state = launch_gate_has_no_access() ? idle_state_of_all() : IDLE_NOT_YET;
        if (state != IDLE_NOT_YET || clock_now() >= deadline)
            return state == IDLE_NOW;
        clock_sleep(100 * MICROSECOND);
    }
}

size_t quiet_cut_within_relock(struct device *device, size_t wanted, uint64_t timeout)
{
    size_t freed = 0;
    if (!has_anything_to_cut(device, wanted) || !capture_forbid_all())
        return 0;
    device_unlock(device);
    launch_gate_seal();
    bool is_quiet = await_quiet(timeout);
    device_lock(device);
    for (struct context *context = device->contexts; context && is_quiet; context = context->next)
        if (!context_is_closing(context))
            freed += cut_handles_relock(&context->heap, size_left(wanted, freed));
    launch_gate_unseal();
    capture_allow_all();
    return freed;
}

size_t quiet_cut_relock(struct device *device, size_t wanted)
{
    if (!has_anything_to_cut(device, wanted))
        return 0;
    device_unlock(device);
    idle_await_or_launch(LONGEST_PATIENCE);
    device_lock(device);
    return quiet_cut_within_relock(device, wanted, LONGEST_DRAIN);
}
