/* uthash, set up for 64-bit address keys and to survive a failed host allocation. */
#pragma once

#include <stdint.h>
#include <string.h>

#define HASH_NONFATAL_OOM 1

/* uthash picks buckets by the low bits, which are all zero in an aligned address. */
static inline unsigned hash_first_word(const void *key)
{
    uint64_t word;
    memcpy(&word, key, sizeof word);
    return (unsigned)(word * 0x9E3779B97F4A7C15U >> 32);
}

/* Each bit of the result depends on many of the word's, and no two words give the same. */
static inline uint64_t hash_mix(uint64_t word)
{
    word *= 0x9E3779B97F4A7C15U;
    return word ^ word >> 32;
}

#define HASH_FUNCTION(key, length, hash) ((hash) = hash_first_word(key))

#include <uthash.h>

/* After HASH_ADD: false where the table could not grow and the item was left out. */
#define HASH_WAS_ADDED(item) ((item)->hh.tbl != NULL)

/* Empties a table. Each item is in `item` for the statement that follows, and is then freed. */
#define HASH_DRAIN(table, item)                                       \
    (item) = (table);                                                 \
    HASH_CLEAR(hh, table);                                            \
    for (void *next_item; (item) && (next_item = (item)->hh.next, 1); \
         free(item), (item) = next_item)

/* For uthash's BYHASHVALUE calls, where keys are long or differ in length. */
static inline unsigned hash_bytes(const void *key, size_t length)
{
    uint64_t hash = length;
    for (size_t at = 0; at < length; at += sizeof hash) {
        uint64_t word = 0;
        if (length - at >= sizeof word)
            memcpy(&word, (const char *)key + at, sizeof word);
        else
            memcpy(&word, (const char *)key + at, length - at);
        hash = (hash ^ hash >> 29 ^ word) * 0x9E3779B97F4A7C15U;
    }
    return (unsigned)(hash >> 32);
}

/*
 * uthash grows a table when some chain gets long: late enough to cost several cache misses a
 * look-up, and by chance, so that a table of steady size may still allocate. After a HASH_ADD, this
 * grows it by its count alone. A table that cannot grow is only slower.
 */
static inline void hash_grow_by_count(UT_hash_table *table)
{
    int out_of_memory = 0;
    if (table->num_items > table->num_buckets)
        HASH_EXPAND_BUCKETS(unused, table, out_of_memory);
    (void)out_of_memory;
    table->noexpand = 1;
}
