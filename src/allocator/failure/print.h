/* A verdict on standard error, unless GPUPOOL_STATS is off. Make one call at a time. */
#pragma once

#include "allocator/status/last_failure.h"

void print_verdict(const struct failure_record *failure, const char *title);

/* Two lines, for an error that the program has caught. */
void print_cause_if_new(const struct failure_record *failure);
