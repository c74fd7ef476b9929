/*
 * The pinned buffers that a staged copy goes through. Each copy under way has a ring to itself.
 * Rings are made when needed, and given up a second after their last use. Hold no lock.
 */
#pragma once

#include "allocator/device/context.h"
#include "base/size.h"

enum {
    RING_SLOTS = 4
};

#define RING_SLOT_SIZE (2 * MIB)

struct ring {
    struct ring_slot {
        char *buffer;
        CUevent event; /* behind the device's last use of the buffer */
    } slots[RING_SLOTS];
    CUevent last_use; /* one of those, where the device may not have finished; or NULL */

    atomic_bool is_taken;
    struct context *context;
    unsigned long long context_id;
    uint64_t returned_at;
};

/*
 * For the current context, which is held until the ring is returned, because its end would take the
 * buffers from under the workers. NULL where all are in use, or none can be made.
 */
struct ring *ring_take(struct context *context);
void ring_return(struct ring *ring);
