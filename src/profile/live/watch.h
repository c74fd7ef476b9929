/* Who wants to hear of each allocation and free. With nobody, a hit pays for one load. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

enum watcher {
    WATCH_LOG = 1,
    WATCH_LIVE = 2,     /* see live.h */
    WATCH_RECOVERY = 4, /* see recovery.h */
    WATCH_TENSORS = 8,  /* PyTorch's, for live.h */
    WATCH_SPILLING = 16 /* for paging.h and spill_ending.h */
};

extern atomic_uint watch_set;

static inline bool watch_is_on(void)
{
    return atomic_load_explicit(&watch_set, memory_order_relaxed) != 0;
}

static inline bool watch_has(unsigned watchers)
{
    return atomic_load_explicit(&watch_set, memory_order_acquire) & watchers;
}
