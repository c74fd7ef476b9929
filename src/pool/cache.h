/* Which cached segments are surplus: dedicated, unused for too long, used only once, or over the
 * cap. */
#pragma once

#include "pool/pool.h"

/* How often cache_age is to be called. */
enum {
    CACHE_ROUNDS_PER_IDLE_TIME = 8
};

/*
 * Dates the segments cached since the last call, and expires those that have lasted the policy's
 * idle time. Frees thus need no clock; the cost is that a segment's age starts at this call.
 */
void cache_age(struct pool *pool, uint64_t now);

/* The next segment that should go back to the driver, or NULL. */
struct segment *cache_surplus(const struct pool *pool);

/* The same among those of at most that size. */
struct segment *cache_surplus_up_to(const struct pool *pool, size_t most);

/* Evicts them all, and returns the list. */
struct segment *cache_evict_surplus(struct pool *pool);
