/* Holding the allocators that we do not pool to the limit. Hold no lock. */
#pragma once

#include "allocator/unpooled/charges.h"

/*
 * Before the driver's call; these fail where the limit refuses. They leave `*charge` alone where
 * there is nothing to count. Memory admitted in a context ends with it.
 */
CUresult admit_in_context(struct charge **charge, enum event_kind kind, size_t size);
CUresult admit_stream_ordered(struct charge **charge, struct device *device, size_t size);

/* The same for a caller that reports a refusal itself. On success, a charge is to be created. */
bool admit_reserve(struct device *device, enum event_kind kind, size_t size,
                   struct attempt *attempt);

/* After the driver's call. The key is 0 where that failed. */
void admit_finish(struct charge *charge, CUresult result, uint64_t key);

/* Reports a refusal by the limit, and gives its error. */
CUresult admit_refuse(struct device *device, enum event_kind kind, size_t size);
