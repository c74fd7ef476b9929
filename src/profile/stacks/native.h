/* The calling thread's frames of machine code, from the first beyond gpupool and CUDA. */
#pragma once

#include "profile/log/event.h"
#include "profile/stacks/modules.h"

/*
 * Innermost first: only one, or else up to EVENT_MOST_FRAMES. Gives their count, and the module of
 * the first or NULL. Hold no lock.
 * They end at a Python interpreter: under greenlets, what lies beyond would crash the unwinder.
 */
size_t native_frames(bool whole, uint32_t *frames, const struct module **caller);
