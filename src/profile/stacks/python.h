/* The calling thread's Python frames. They stand still during its call, so no GIL is needed. */
#pragma once

#include "profile/live/call_site.h"
#include "profile/log/event.h"
#include "profile/stacks/python_objects.h"

/* Innermost first, and at most EVENT_MOST_FRAMES. Gives their count. Hold no lock. */
size_t python_frames(uint32_t *frames);

/* The same frames, one at a time. */

struct python_walk {
    const struct interpreter *python;
    const void *next;
};

struct python_frame {
    const void *code;
    size_t index; /* of the instruction */
};

/* False where the thread has no Python state. Otherwise it takes a lock, until python_walk_end. */
bool python_walk_begin(struct python_walk *walk);
bool python_walk_next(struct python_walk *walk, struct python_frame *frame);
struct named_frame python_walk_name(const struct python_walk *walk, struct python_frame frame);
/* The same whenever the frames still to come are at the same instructions. 0 where that cannot be
 * told. */
uint64_t python_walk_signature(const struct python_walk *walk);

void python_walk_end(void);
