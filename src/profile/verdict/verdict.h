/* Why memory ran out, and what to do about it. The library and the command both ask here. */
#pragma once

#include "base/size.h"
#include "base/text.h"
#include "pool/usage.h"
#include "profile/verdict/framework.h"
#include "profile/verdict/inspection.h"
#include "profile/verdict/snapshot.h"

/* All that is known of one failure. */
struct shortage {
    struct event oom;  /* its strings are not read */
    uint64_t capacity; /* or 0, where that is not known */
    struct policy policy;
    uint64_t page_tails;         /* what the driver adds to the segments held */
    bool stranding_is_estimated; /* `avoidable` is then the least, and `in_initial` the most */
    struct snapshot snapshot;
    struct inspection inspection;
};

enum verdict_cause {
    VERDICT_UNKNOWN,
    VERDICT_NEED,
    VERDICT_LEAK,
    VERDICT_FRAGMENTATION,
    VERDICT_OTHER_CACHE,
    VERDICT_OTHER_PROCESSES,
    VERDICT_PREALLOCATION,
    VERDICT_STRANDING,
    VERDICT_MEMORY_FRACTION,
    VERDICT_HOST,
    VERDICT_PAGE_CACHE,
    VERDICT_CAUSES
};

extern const char *const verdict_cause_words[VERDICT_CAUSES];

enum {
    VERDICT_LONGEST_SENTENCE = 768,
    VERDICT_LONGEST_TEXT = 8192
};

struct verdict {
    enum verdict_cause cause;
    char why[VERDICT_LONGEST_SENTENCE];
    char remedy[VERDICT_LONGEST_SENTENCE]; /* empty where none is known */
    uint64_t fitting_batch;                /* or 0 */
};

void verdict_judge(const struct shortage *shortage, struct verdict *verdict);

static inline enum framework shortage_asker(const struct shortage *shortage)
{
    return framework_named(snapshot_name(&shortage->snapshot, ROLE_ASKING_LIBRARY));
}

/* Of those among the largest whose names begin so. */
uint64_t shortage_library_bytes(const struct shortage *shortage, const char *name);

/* The card or the limit, whichever is smaller. */
static inline uint64_t shortage_whole(const struct shortage *shortage)
{
    return size_min(shortage->capacity ? shortage->capacity : SIZE_UNLIMITED,
                    shortage->policy.limit);
}

/* What the request lacked: at least 1. */
uint64_t shortage_lacking(const struct shortage *shortage);

/* The most that JAX's or CuPy's arrays could have had, where it asked, or else PyTorch's tensors.
 */
uint64_t shortage_room(const struct shortage *shortage);

/* What the process has of the card, and what the rest of the card's use then comes to. */
static inline uint64_t shortage_own_bytes(const struct shortage *shortage)
{
    return size_left(shortage->oom.held, shortage->oom.spilled) + shortage->oom.retained +
           shortage->page_tails;
}

static inline uint64_t shortage_others_bytes(const struct shortage *shortage)
{
    return size_left(shortage->oom.used, shortage_own_bytes(shortage));
}

/* What gpupool holds beyond what the program has asked for. */
static inline uint64_t shortage_spare_bytes(const struct shortage *shortage)
{
    return size_left(shortage->oom.held, shortage->oom.live) + shortage->page_tails;
}

/* Whether a program has got over a failure, by what it has allocated since. */
static inline bool verdict_is_recovery(uint64_t request, uint64_t bytes_since, uint64_t calls_since)
{
    return bytes_since >= request || calls_since >= 100;
}
