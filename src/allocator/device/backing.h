/* The kinds of memory that a heap takes its segments from. */
#pragma once

#include "driver/abi.h"
#include "profile/log/event.h"

struct backing {
    enum event_kind kind;
    /* If so it counts against the limit. If not it is the host's, which every context reaches. */
    bool is_on_card;
    bool is_spilled;      /* the host's, though the program takes it for the card's */
    bool can_be_exported; /* by cuIpcGetMemHandle */
    size_t quick_free;    /* the largest segment that the driver frees within about a millisecond */

    /* The driver's calls, in the heap's context and with no lock held. */
    CUresult (*allocate)(CUdeviceptr *segment, size_t size, unsigned flags);
    CUresult (*free)(CUdeviceptr segment);
};

extern const struct backing backing_device;
extern const struct backing backing_pinned;
extern const struct backing backing_spilled;
