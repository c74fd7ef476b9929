/*
 * What PyTorch's caching allocator tells its profiler, of CUDA devices. It holds its own lock
 * meanwhile, so nothing here takes the GIL.
 */
#pragma once

#include "profile/live/live.h"

void pytorch_note_tensor(const struct tensor_change *change);

/* A failure that PyTorch will raise. `request` has no address. */
void pytorch_note_failure(const struct tensor_change *request);
