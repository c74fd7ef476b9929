/* All the totals of one device. Its readers take a balance, so that they all add up alike. */
#pragma once

#include "pool/usage.h"

/* What has happened so far. Its writers simply add to it. */
struct history {
    uint64_t failures; /* but for those after which the framework tries again */
    uint64_t tensor_failures;
    uint64_t framework_flushes; /* in place of a failure, here or in a neighbour */
    size_t released_idle;
    size_t released_to_neighbours;
    uint64_t staged_copies;
    size_t staged_bytes;
    uint64_t spill_episodes;
    uint64_t spill_duration;
    size_t moved_bytes;       /* in pages, to the host and back */
    uint64_t time_moving;     /* with the pinning of their frames */
    uint64_t time_using_host; /* of the kernels that named pages there */
};

/* What only the driver knows, as it last said; or 0. */
struct measurement {
    size_t used_on_card;
    size_t live_uncounted; /* see stream_pools_uncounted */
    size_t retained;
};

/* The card's memory from allocators that we do not pool, without requests that may yet fail. */
struct unpooled {
    size_t live;
    size_t peak;
    uint64_t allocations;
    uint64_t frees;
};

struct ledger {
    struct usage card;
    struct usage pinned;  /* host memory that the device's contexts have pinned */
    struct usage spilled; /* host memory in place of the card's */
    size_t paged_out;     /* the part of the card's `off_card` that is mapped to host memory */
    struct unpooled unpooled;
    struct counters retained; /* of those, the ones from a stream-ordered pool under retention */
    struct measurement measured;
    struct history history;

    /* Of the balance, as of the last ledger_update_peaks. */
    size_t peak_live;
    size_t recent_peak_live;
    size_t peak_held;
    size_t peak_spilled;
    size_t recent_peak_spilled; /* which the caller may clear */
};

/* What the program has in host memory, in place of the card's. */
static inline size_t ledger_spilled(const struct ledger *ledger)
{
    return ledger->spilled.live + ledger->paged_out;
}

/* The unused cache whose pages have been dropped. */
static inline size_t ledger_unbacked(const struct ledger *ledger)
{
    return size_left(ledger->card.off_card, ledger->paged_out);
}

/* Both of those together. */
static inline size_t ledger_off_card(const struct ledger *ledger)
{
    return ledger->spilled.live + ledger->card.off_card;
}

/* The time that has gone to paging, and to the kernels that it has slowed. */
static inline uint64_t ledger_spill_cost(const struct ledger *ledger)
{
    return ledger->history.time_moving + ledger->history.time_using_host;
}

/* The program's memory of one kind, from whichever allocator, and wherever it lies. */
struct balance {
    size_t live;
    size_t held;
    size_t off_card; /* part of both */
    size_t stranded;
    size_t peak_live;
    size_t peak_held;
    struct counters pooled;
    uint64_t allocations; /* that succeeded, pooled or not */
    uint64_t frees;
    uint64_t failures;
};

struct balance ledger_device_balance(const struct ledger *ledger);
struct balance ledger_pinned_balance(const struct ledger *ledger);

/* A hit raises only its pool's peak. So this comes before any change outside the card's pools. */
void ledger_update_peaks(struct ledger *ledger);

/* For memory that another allocator has given, or taken back. */
void ledger_count_unpooled(struct ledger *ledger, size_t on_card, bool is_given);

/*
 * The device's balance with what the driver last measured, which the peaks then take in. `most` is
 * the most that was live since the last sample that began an interval.
 */
struct balance ledger_sample(struct ledger *ledger, bool begins_interval, size_t *most);
