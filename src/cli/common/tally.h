/* A count of things, and their bytes. */
#pragma once

#include <stdint.h>

struct tally {
    uint64_t count;
    uint64_t bytes;
};

static inline void tally_count(struct tally *tally, uint64_t bytes)
{
    tally->count++;
    tally->bytes += bytes;
}

static inline void tally_add(struct tally *tally, struct tally more)
{
    tally->count += more.count;
    tally->bytes += more.bytes;
}
