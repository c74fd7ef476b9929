/* What the inspector in src/inspector found in a Python process at a failure. */
#pragma once

#include "profile/log/event.h"

/* What a framework's memory is for. */
enum purpose {
    PURPOSE_WEIGHTS,
    PURPOSE_GRADIENTS,
    PURPOSE_OPTIMIZER,
    PURPOSE_ACTIVATIONS,
    PURPOSE_KV_CACHE,
    PURPOSE_OTHER,
    PURPOSES
};

/* All zero where there was none. Its texts are safe to print, and outlast it. */
struct inspection {
    bool is_made;
    bool is_unfinished;
    uint64_t roles[PURPOSES];
    uint64_t needed; /* these two are 0 where they are not known */
    uint64_t fitting_batch;
    const char *cause; /* these three are NULL where it found no cause */
    const char *why;
    const char *remedy;
};

static inline uint64_t inspection_total(const struct inspection *inspection)
{
    uint64_t total = 0;
    for (enum purpose purpose = 0; purpose < PURPOSES; purpose++)
        total += inspection->roles[purpose];
    return total;
}
