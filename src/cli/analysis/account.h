/* What one process did with one device's memory, or with the host memory pinned for that device. */
#pragma once

#include "cli/analysis/detail.h"
#include "cli/analysis/failures.h"
#include "cli/analysis/holders.h"
#include "cli/analysis/samples.h"
#include "cli/analysis/tensors.h"
#include "cli/input/reader.h"
#include "cli/plots/series.h"

enum {
    ACCOUNT_BINS = 12,
    ACCOUNT_LARGEST_KEPT = 5
};

struct peak {
    uint64_t bytes;
    uint64_t t;
};

struct process;

/* Starts as all zero, but for the first six. */
struct account {
    uint32_t device;
    bool is_pinned;
    bool is_summary;
    struct stacks *stacks;
    struct detail *detail;         /* or NULL; the account frees it */
    struct series levels;          /* coarse */
    const struct process *process; /* whose it is, once the job is finished */
    char *name;                    /* these two as the log has them; they may be NULL */
    char *uuid;
    uint64_t capacity;

    uint64_t allocations;
    uint64_t frees; /* by the program, and not by the end of a context */
    uint64_t pooled;
    uint64_t hits;
    uint64_t large_hits;
    uint64_t stream_ordered_hits;
    uint64_t retries;
    uint64_t unhooked;
    uint64_t exports; /* of blocks that a mapped segment would hold */
    struct tally kinds[KINDS];
    struct tally unpooled[KINDS]; /* those that could not have been hits */
    struct bin {
        struct tally requests;
        uint64_t pooled;
        uint64_t hits;
    } bins[ACCOUNT_BINS];

    /* Memory that is not pooled counts in both. */
    uint64_t live;
    uint64_t held;
    uint64_t live_blocks; /* in segments */
    uint64_t page_tails;  /* what the driver adds to the segments held */
    struct peak peak_live;
    struct peak peak_held;

    struct tally segments;
    uint64_t driver_time;   /* for segments */
    uint64_t unpooled_time; /* in the other allocators' calls */
    uint64_t free_time;     /* in the frees of pooled blocks, their waits included */
    uint64_t cheapest_segment;

    struct failures failures;
    struct holders holders; /* of tensors in place of their cache, where the log has each */
    struct tensor_account tensors;
    struct samples samples;
    struct event spill; /* the last; all zero where nothing was spilled */
    struct tally left_live;
    struct event largest_left[ACCOUNT_LARGEST_KEPT];
    bool card_sampled;
    struct peak unseen;
    struct copies {
        struct tally all;
        uint64_t timed_bytes;
        uint64_t time;
        struct tally staged; /* of all those */
        uint64_t staged_time;
    } copies[DIRECTIONS][HOST_MEMORIES];
};

void account_add(struct account *account, const struct event *event, struct pairing *pairing);
void account_add_left_live(struct account *account, const struct event *allocation,
                           const struct pairing *pairing);
void account_finish(struct account *account, uint64_t end_t);
void account_free(struct account *account);

/* Adds what is now live and held to its curves. */
static inline void account_note_levels(struct account *account, uint64_t t)
{
    series_note_levels(&account->levels, t, account->live, account->held, false);
    if (account->detail)
        series_note_levels(&account->detail->levels, t, account->live, account->held, false);
}

/* The part of `held` that takes none of the card. */
static inline uint64_t account_off_card(const struct account *account)
{
    return account->spill.size + account->spill.unbacked;
}

/* The largest size in a bin. The last has no bound. */
uint64_t account_bin_bound(size_t bin);

/* Nanoseconds that the hits saved. Small ones may have saved little: the driver packs those too. */
struct saving {
    uint64_t least;
    uint64_t most;
};

struct saving account_saving(const struct account *account);
