/* The calling thread's frames of machine code, from the first beyond gpupool and CUDA. */
#pragma once

#include "profile/event.h"

enum native_reach {
    NATIVE_CALLER,
    /* The interpreter's frames say nothing, and under greenlets those beyond them are garbage. */
    NATIVE_TO_PYTHON,
    NATIVE_ALL
};

/* Innermost first, and at most EVENT_MOST_FRAMES. Gives their count. Hold no lock. */
size_t native_frames(enum native_reach reach, uint32_t *frames);
