/* A seeded generator, so that a failing run can be repeated. */
#pragma once

#include <stdint.h>

static inline uint64_t random_below(uint64_t *state, uint64_t bound)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (*state >> 20) % bound;
}

/* From 1 to 2^bits, with each power of two about as likely as any other. */
static inline uint64_t random_size(uint64_t *state, unsigned bits)
{
    return 1 + random_below(state, (uint64_t)2 << random_below(state, bits));
}
