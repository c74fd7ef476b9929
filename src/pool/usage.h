/* What a device's pools of one kind of memory hold together, and what they may hold. */
#pragma once

#include <stdbool.h>

#include "pool/segment.h"

#define POLICY_AUTO_CACHE SIZE_MAX

/* So much is cached whatever the headroom and the program's past say. */
#define USAGE_LEAST_CACHE (32 * MIB)

/* Sizes are in bytes. */
struct policy {
    size_t limit; /* or SIZE_UNLIMITED */
    size_t initial;
    size_t grow;
    size_t max_cached;     /* or POLICY_AUTO_CACHE */
    size_t max_stranded;   /* or SIZE_UNLIMITED */
    size_t headroom;       /* of the card, to be kept free of cache */
    size_t spill;          /* host memory that may stand in for the card's */
    uint64_t idle_release; /* nanoseconds, or UINT64_MAX for never */
    double retry_rate;
    unsigned retry_count;
    size_t largest_handle;     /* 0 unless large blocks are to be mapped */
    bool releases_one_offs;    /* see usage_is_one_off */
    bool isolates_whole_pages; /* see pool_isolates */
    bool observe;              /* each block gets a segment of its own, which leaves with it */
};

/* What the run has taken from the policy, which itself never changes. */
struct restrictions {
    bool no_splitting;       /* a large block has been exported */
    bool no_mapping;         /* the program or the driver cannot use mapped segments */
    size_t cached_elsewhere; /* by other devices, out of a cap that they share */
};

struct counters {
    uint64_t allocations;
    uint64_t hits;
    uint64_t frees;
    uint64_t retries;
    uint64_t failures;
};

/* A set of sizes, by powers of two, that each leave it the idle time after they were last noted. */
struct recent_sizes {
    uint64_t members; /* a bit for each */
    uint64_t noted;   /* since they were last aged, which spares allocations the clock */
    uint64_t noted_at[64];
};

/* held = live + rounding + pending + cached + stranded */
struct usage {
    struct policy policy;
    struct restrictions restrictions;
    struct pool *pools;

    size_t held;           /* in segments */
    size_t live;           /* requested and not yet freed */
    size_t rounding;       /* added to live blocks for alignment */
    size_t pending;        /* freed, but the device may still use them */
    size_t cached;         /* in segments with no live or pending block */
    size_t free_in_ranges; /* mapped bytes that are free, which count as cached too */
    size_t peak_live;
    size_t recent_peak_live; /* which the caller may lower to `live` at any time */
    size_t peak_held;
    struct counters counters;

    /* Not held, but counted against the limit while a driver call is under way. */
    size_t reserved;
    size_t releasing;

    /* Requests that have missed, while the cache is trimmed to leave room for their segments. */
    size_t expected;

    /* Counted against the limit too: what the program has from allocators that we do not pool. */
    size_t unpooled;

    /* The part of `held` whose pages have left the card, and memory that no page has at present. */
    size_t off_card;
    size_t spare;

    /* The most that frees could strand from here on, and the same for reserved segments. */
    size_t at_risk;
    size_t reserved_risk;

    /* What the driver's stream-ordered pools and graphs hold, and the part of it in `unpooled`. */
    size_t stream_pools;
    size_t live_in_stream_pools;
    size_t graphs;

    /* The default pool's release threshold, as we set it, and what was last free under it. */
    size_t retention;
    size_t cached_by_driver;

    size_t most_held;  /* that leaves the headroom free; 0 until the card has been measured */
    size_t host_share; /* the most of the host's memory to cache or strand, or SIZE_UNLIMITED */

    uint64_t expired_until; /* segments cached up to this time have been idle too long */
    bool lacked_records;    /* the host had no memory for the last new segment's */
    bool initial_due;       /* the initial segment is yet to be asked for */
    struct segment *initial_segment;

    struct recent_sizes reused;
    struct recent_sizes given_back;
};

void usage_init(struct usage *usage, struct policy policy);

/* Free bytes that cannot go back to the driver, because their segment is in use. */
size_t usage_stranded(const struct usage *usage);

/*
 * Whether a refused request, in whole pages, needed the stranded bytes and would have fitted with
 * them. Count only those that the bare driver would not have lost too.
 */
static inline bool usage_stranding_explains(size_t request, size_t available, size_t stranded)
{
    return request > available && request - available <= stranded;
}

/* Whether anything is cached, or on its way to or from the cache or the driver. */
bool usage_may_shrink(const struct usage *usage);

/* Where two answers are equal and not 0, the pools have given nothing back in between. */
uint64_t usage_settled_state(const struct usage *usage);

/* What stream-ordered pools hold beyond their allocations, and what graphs hold. */
size_t usage_retained(const struct usage *usage);

/* What counts against the limit. */
size_t usage_charged(const struct usage *usage);
size_t usage_left_under_limit(const struct usage *usage);
bool usage_within_limit(const struct usage *usage, size_t more);

/* False, with nothing counted, where the limit refuses. */
bool usage_add_unpooled(struct usage *usage, size_t size);
void usage_remove_unpooled(struct usage *usage, size_t size);

/* The same for a block from a stream-ordered pool, which may have the memory already. */
bool usage_add_stream_ordered(struct usage *usage, size_t size);
void usage_remove_stream_ordered(struct usage *usage, size_t size);

size_t usage_budget_left(const struct usage *usage);

/* Whether new large blocks are to be mapped. */
static inline bool usage_maps(const struct usage *usage)
{
    return usage->policy.largest_handle && !usage->restrictions.no_mapping;
}

/* The cap on cached bytes, or POLICY_AUTO_CACHE. */
static inline size_t usage_cache_cap(const struct usage *usage)
{
    return size_left(usage->policy.max_cached, usage->restrictions.cached_elsewhere);
}

/* Whether `cached` bytes of cache would take from the headroom, or pass the host's share. */
bool usage_takes_headroom(const struct usage *usage, size_t cached);

/* How much of a wanted `retention` the cap and the headroom allow. */
size_t usage_allowed_retention(const struct usage *usage, size_t wanted);

/* True also where the cache takes from the headroom. */
bool usage_over_cache_cap(const struct usage *usage);
void usage_note_free_on_card(struct usage *usage, size_t free_bytes);

/*
 * Whether a large segment is to leave with its last block, where that makes `cached` bytes of
 * cache. It does unless about that size was asked for within the idle time of going back to the
 * driver, and has been in demand ever since.
 */
bool usage_is_one_off(const struct usage *usage, size_t segment_size, size_t cached);
void usage_note_given_back(struct usage *usage, size_t segment_size);
void usage_note_wanted(struct usage *usage, size_t segment_size);

/* The bit that stands for a size in `struct recent_sizes`. */
static inline uint64_t usage_size_bit(size_t size)
{
    return (uint64_t)1 << (63 - __builtin_clzll(size));
}

/* Whether a segment or a handle has been cached for the idle time. */
static inline bool usage_has_expired(const struct usage *usage, const struct segment *segment)
{
    return segment->cached_since && segment->cached_since <= usage->expired_until;
}

/*
 * Whether a handle that the program has had for so long is to go straight back. It is then cheap to
 * make again, and may be given up for another program's sake.
 */
static inline bool usage_has_had_long(const struct usage *usage, uint64_t time)
{
    return time >= usage->policy.idle_release;
}

/* Sets `expired_until`, and lets the sizes lapse that have not been noted since. */
void usage_age(struct usage *usage, uint64_t now);

/* Whether held would pass the automatic cap if the segments on their way back still counted. */
bool usage_cap_needs_releases_done(const struct usage *usage);
