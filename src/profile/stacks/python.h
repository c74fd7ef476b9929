/* The calling thread's Python frames. They stand still during its call, so no GIL is needed. */
#pragma once

#include "profile/log/event.h"

/* Innermost first, and at most EVENT_MOST_FRAMES. Gives their count. Hold no lock. */
size_t python_frames(uint32_t *frames);
