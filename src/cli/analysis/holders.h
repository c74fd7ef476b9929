/* Which stacks held an account's memory at its peak, at its failures and at its end. */
#pragma once

#include "cli/analysis/failures.h"
#include "cli/common/tally.h"
#include "cli/stacks/stacks.h"
#include "profile/holders/ranking.h"
#include "profile/holders/table.h"

enum {
    HOLDERS_MOST_FAILURES = 100
};

struct holding {
    uint32_t stack;
    struct tally blocks;
};

struct holdings {
    struct holding *of; /* most bytes first */
    size_t count;
    struct tally all;
};

enum moment_kind {
    AT_PEAK,
    AT_FAILURE,
    AT_EXIT,
    MOMENT_KINDS
};

extern const char *const holders_moment_words[MOMENT_KINDS];

struct moment {
    enum moment_kind kind;
    uint64_t t;
    uint64_t changes; /* moments that agree on this have the same holdings */
    struct event oom; /* without its strings */
    uint64_t tries;   /* for that size, with nothing in between */
};

/* Starts as all zero. */
struct holders {
    struct holder_table by_stack;
    uint64_t bytes;
    uint64_t peak_bytes;
    uint64_t peak_t;
    struct moment *moments; /* once finished: the peak, the last failures, and the exit */
    size_t moment_count;
    uint64_t failures_left_out;
    struct holdings allocated; /* once finished: everything, freed or not */
};

/* An allocation or a free, of a block or a tensor. True where it makes a new peak. */
bool holders_add(struct holders *holders, const struct event *event);

/* For a summary, which tells what was held, and at which of those moments the peak was. */
void holders_replace(struct holders *holders, const struct holdings *before,
                     const struct holdings *now);
void holders_mark_peak(struct holders *holders, uint64_t t);

/* Before the first tensor, so that the blocks which it lies in do not count too. */
void holders_forget_tensor_cache(struct holders *holders, const struct stacks *stacks);

/* `failures` says which of the earlier ones must be kept; `is_new` is failures_note's answer. */
void holders_note_failure(struct holders *holders, const struct event *oom,
                          const struct failures *failures, bool is_new);

void holders_finish(struct holders *holders, uint64_t end_t);
void holders_clear(struct holders *holders);

/* For one of its moments, once finished. Their list is the caller's to free. */
struct holdings holders_at(const struct holders *holders, const struct moment *moment);

/* The moment of the last failure that was never recovered, or NULL. */
const struct moment *holders_at_last_open(const struct holders *holders,
                                          const struct failures *failures);

enum grouping {
    LINES_BY_BYTES,
    LINES_BY_COUNT,
    LIBRARIES_BY_BYTES,
    LIBRARIES_BY_COUNT,
    SCOPES_BY_BYTES /* empty where nothing is in a scope */
};

static inline bool grouping_is_by_count(enum grouping grouping)
{
    return grouping == LINES_BY_COUNT || grouping == LIBRARIES_BY_COUNT;
}

/* In the order in which a report lists them. Where a stack has no line, its library stands in. */
struct ranking holdings_rank(const struct holdings *holdings, struct stacks *stacks,
                             enum grouping grouping);
