/*
 * Telling the log and the user of an allocation that failed. Hold no lock; for device memory, have
 * the failing context current.
 */
#pragma once

#include "allocator/calls/remedies.h"

/* It is in the log's file on return. The request must know its caller. */
void oom_report(const struct request *request);

/* For a failure that PyTorch will raise, after whatever it was last refused on this thread. */
void oom_report_tensor(struct device *device, size_t size, const struct call_site *caller,
                       struct last_refusal last);

/* Prints the verdict on the last failure, unless that has been printed or recovered from. */
void oom_report_at_exit(int status);

/* Adds the steps that an allocation took, in words. */
void oom_report_add_ladder(struct message *message, const struct attempt *attempt);
