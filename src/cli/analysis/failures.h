/* Which failures a program got over. */
#pragma once

#include "cli/common/tally.h"
#include "profile/verdict/inspection.h"
#include "profile/verdict/snapshot.h"

enum {
    FAILURES_KEPT = 16
};

/*
 * Starts as all zero. Frameworks fail, flush their caches and ask again, or settle for less; so a
 * failure is recovered once as many bytes have been allocated since, or much work done.
 */
struct failures {
    uint64_t count;
    uint64_t recovered;
    uint64_t forgotten;     /* not recovered, and older than those below */
    bool marks_first_tries; /* older logs have PyTorch's as failures, just before its own word */
    size_t open_count;
    struct failure {
        struct event oom; /* without its strings */
        uint64_t live_blocks;
        uint64_t page_tails; /* what the driver added to the segments held */
        struct snapshot snapshot;
        struct inspection inspection;
        uint64_t bytes_since;
        uint64_t calls_since;
    } open[FAILURES_KEPT]; /* the newest that are not recovered, oldest first */
};

/*
 * False where it is no new failure, but PyTorch's word on the last one, with the true request.
 * Only the first four members count.
 */
bool failures_note(struct failures *failures, struct failure failure);

/* An allocation of some bytes, or copies to the device, which have none. */
void failures_note_progress(struct failures *failures, uint64_t t, struct tally work);

/* What a summary's sample says: how many there have been, and whether the last is still open. */
void failures_settle(struct failures *failures, uint64_t count, bool is_failing);

bool failures_is_open(const struct failures *failures, const struct event *oom);

/* The last that was never recovered, or NULL. */
const struct event *failures_last_open(const struct failures *failures);
