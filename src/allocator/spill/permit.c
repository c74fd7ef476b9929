#include "allocator/spill/permit.h"

#include "allocator/device/capture.h"
#include "allocator/reclaim/frameworks.h"
#include "base/host_room.h"
#include "profile/stacks/call.h"

#define CANNOT_SPILL "cannot spill %s of device %d to host memory"

/* Of this thread's tensor, since PyTorch's retry began. */
static THREAD_LOCAL size_t in_pages;

bool permit_spill(const struct device *device, enum event_kind kind, size_t size)
{
    if (frameworks_asker_will_retry(kind))
        return false;
    if (capture_any_open()) {
        MESSAGE_ONCE(CANNOT_SPILL " during a stream capture: the graph would be slow for good",
                     SIZE_TEXT(size), device->ordinal);
        return false;
    }
    /* PyTorch reserves addresses by the card's size, and asserts where they run out. */
    if (in_pages > size_min(device->capacity, device->usage.policy.limit)) {
        MESSAGE_ONCE("cannot spill a tensor that is larger than device %d to host memory: "
                     "PyTorch's expandable segments have no addresses for it",
                     device->ordinal);
        return false;
    }
    return true;
}

void permit_explain_failure(struct device *device, size_t size)
{
    size_t most = device->usage.policy.spill;
    size_t room = host_room("");
    device_lock(device);
    size_t taken = usage_charged(&device->spilled) - device->spilled.cached;
    device_unlock(device);
    if (size > size_left(most, taken))
        MESSAGE_ONCE(CANNOT_SPILL ": GPUPOOL_SPILL allows %s, and %s is taken", SIZE_TEXT(size),
                     device->ordinal, SIZE_TEXT(most), SIZE_TEXT(taken));
    else if (size > room)
        MESSAGE_ONCE(CANNOT_SPILL ": the host, or this process's cgroup, can spare only %s",
                     SIZE_TEXT(size), device->ordinal, SIZE_TEXT(room));
    else
        MESSAGE_ONCE(CANNOT_SPILL ": the driver would not pin it", SIZE_TEXT(size),
                     device->ordinal);
}

void permit_note_page(size_t size)
{
    in_pages += call_site()->is_pytorchs && !frameworks_asker_will_retry(KIND_MAPPED) ? size : 0;
}

void permit_note_tensor(void)
{
    in_pages = 0;
}
