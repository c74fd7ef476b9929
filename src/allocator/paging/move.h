/* Carrying out a wish: pausing the program, and moving pages to and from the card. Hold no lock. */
#pragma once

#include "allocator/paging/pages.h"

struct move_request {
    struct device *device;
    struct wish wish;
    bool looks_ahead;   /* more pages that have left are likely to be wanted next */
    bool keeps_spare;   /* more new tensors are likely to follow */
    size_t room_wanted; /* for another allocator, so it goes back to the driver */
};

struct move_outcome {
    size_t brought;
    size_t displaced; /* bytes that were copied to the host */
    size_t released;
};

struct move_outcome move_pages(const struct move_request *request);

/* Gives spare frames to the dropped pages among those addresses. It needs the lock of pages.h. */
void move_in_spare_frames(const struct residency *residency, uint64_t start, uint64_t end);
