/* Whether GPUPOOL_SPILL would get a job past its failure, and what that would cost. */
#pragma once

#include "base/text.h"
#include "profile/verdict/shortage.h"

/* Adds a sentence to follow the other remedies, or nothing. `shortfall` is the least it lacks. */
void spill_offer_add(struct text *remedy, const struct shortage *shortage, uint64_t shortfall);
