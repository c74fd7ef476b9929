/* Placing one allocation: a hit, or else growth, and then the ladder to a rescue or a failure. */
#pragma once

#include "allocator/device/context.h"
#include "base/clock.h"
#include "profile/log/event.h"

#define LADDER_POLL_INTERVAL (2 * MILLISECOND)

struct allocation {
    struct context *context;
    unsigned long long context_id;
    struct pool *pool;
    size_t size;
    bool dedicated; /* these two as in struct memory_request */
    uint64_t wait_until;
    CUdeviceptr address;     /* 0 until served */
    bool unpooled;           /* the driver served it, but the host had no memory for its record */
    struct attempt *attempt; /* filled in only on a miss */
    bool missed;
};

/* Needs the device's lock, and drops it around the driver. */
CUresult ladder_serve(struct allocation *allocation);

/* What refused the last ask of a miss. */
enum event_cause ladder_cause(const struct allocation *allocation);
