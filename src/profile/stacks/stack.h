/* Who is allocating: the scope, and the calling library or, under GPUPOOL_STACKS, every frame. */
#pragma once

#include "profile/stacks/modules.h"

/* Before the log opens. Hold no lock. */
void stack_start(bool whole);

/* Its number in the log, which must be open; or 0. `caller` may be NULL. Hold no lock. */
uint32_t stack_current(const struct module **caller);
