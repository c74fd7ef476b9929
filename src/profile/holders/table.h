/* What each holder has now, and what it had at the last peak. No locks. */
#pragma once

#include <stdbool.h>

#include "base/hash.h"

/* Exact blocks, and sampled tensors. */
struct holder_amount {
    uint64_t blocks;
    uint64_t bytes;
    uint64_t samples;
};

/* The first member of its user's record. */
struct holder {
    UT_hash_handle hh;
    struct holder_amount now;
    struct holder_amount at_peak; /* once it has changed since */
    uint64_t last_change;
    bool is_listed;
    struct holder *next_listed;
};

/*
 * Starts as all zero. A new peak touches no holder, since a program may make one at every
 * allocation. Each holder notes what it had at the peak when it next changes.
 */
struct holder_table {
    struct holder *by_key;
    struct holder *listed; /* at least those that hold anything, now or at the peak */
    size_t listed_count;
    uint64_t changes;
    uint64_t changes_at_peak;
};

/* Only a key's first eight bytes are hashed. NULL where there is none. */
void *holder_table_find(const struct holder_table *table, const void *key, size_t key_size);

/* Gives a zeroed record of that size, or NULL where the host has no memory. */
void *holder_table_add(struct holder_table *table, const void *key, size_t key_size,
                       size_t record_size);

/* Gives the holder's amount, for the caller to change. */
struct holder_amount *holder_table_change(struct holder_table *table, struct holder *holder);

/* Takes off the list those that hold nothing, so that a walk of it spends no time on them. */
void holder_table_prune(struct holder_table *table);

void holder_table_clear(struct holder_table *table);

static inline void holder_table_mark_peak(struct holder_table *table)
{
    table->changes_at_peak = table->changes;
}

static inline struct holder_amount holder_at_peak(const struct holder_table *table,
                                                  const struct holder *holder)
{
    return holder->last_change <= table->changes_at_peak ? holder->now : holder->at_peak;
}

static inline const void *holder_key(const struct holder *holder)
{
    return holder->hh.key;
}

static inline bool holder_amount_is_empty(struct holder_amount amount)
{
    return amount.blocks + amount.bytes + amount.samples == 0;
}

static inline void holder_amount_add(struct holder_amount *amount, struct holder_amount more)
{
    amount->blocks += more.blocks;
    amount->bytes += more.bytes;
    amount->samples += more.samples;
}

static inline void holder_amount_remove(struct holder_amount *amount, struct holder_amount less)
{
    amount->blocks -= less.blocks;
    amount->bytes -= less.bytes;
    amount->samples -= less.samples;
}
