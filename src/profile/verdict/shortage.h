/* All that is known of one failure, and the figures that follow from it. */
#pragma once

#include "base/size.h"
#include "pool/usage.h"
#include "profile/verdict/framework.h"
#include "profile/verdict/inspection.h"
#include "profile/verdict/snapshot.h"

struct shortage {
    struct event oom;  /* its strings are not read */
    uint64_t capacity; /* or 0, where that is not known */
    struct policy policy;
    uint64_t page_tails;         /* what the driver adds to the segments held */
    bool stranding_is_estimated; /* `avoidable` is then the least, and `in_initial` the most */
    struct snapshot snapshot;
    struct inspection inspection;
};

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

/* 0 where that is not known. */
uint64_t shortage_card_free(const struct shortage *shortage);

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
