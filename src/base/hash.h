/* uthash, set up for 64-bit address keys and to survive a failed host allocation. */
#pragma once

#include <stdint.h>

#define HASH_NONFATAL_OOM 1

/* uthash picks buckets by the low bits, which are all zero in an aligned address. */
#define HASH_FUNCTION(key, length, hash) \
    ((hash) = (unsigned)((*(const uint64_t *)(key) * 0x9E3779B97F4A7C15U) >> 32))

#include <uthash.h>

/* After HASH_ADD: false where the table could not grow and the item was left out. */
#define HASH_WAS_ADDED(item) ((item)->hh.tbl != NULL)
