/*
 * The pinned buffers that a staged copy goes through. One copy fills the bus, so a device has one
 * ring. It is made when needed, and given up a second after its last use. Hold no lock.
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
 * buffers from under the workers. It waits for another thread's copy, as the driver would. NULL
 * where it cannot be made, is another context's, or has bytes that are waiting for a busy stream.
 */
struct ring *ring_take(struct context *context);
void ring_return(struct ring *ring);
