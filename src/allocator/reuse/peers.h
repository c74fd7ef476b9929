/* Which contexts, other than its owner, may be using a heap's blocks. Hold no lock. */
#pragma once

#include "allocator/device/context.h"

#define PEERS_ON_ANY_DEVICE UINT64_MAX

/* The ordinals of the devices whose contexts the driver's free waits for too, as a set of bits. */
static inline uint64_t peers_devices(const struct heap *heap)
{
    uint64_t devices = heap->context->peer_devices;
    return UNLIKELY(devices) && heap->backing->kind == KIND_DEVICE ? devices : 0;
}

/*
 * Visits each context but one on those devices, with its device locked, until a visit returns
 * false. Some may be dead.
 */
bool peers_all(const struct context *except, uint64_t ordinals,
               bool (*visit)(struct context *peer));
