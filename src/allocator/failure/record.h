/* The record of an allocation that failed, for the log, the status file and the verdict. */
#pragma once

#include "allocator/status/last_failure.h"
#include "base/message.h"

/*
 * Completes the event, which is in the log's file on return. `attempt` may be NULL. Hold no lock;
 * for device memory, have the failing context current.
 */
void record_failure(struct device *device, struct event refusal, const struct call_site *caller,
                    const struct attempt *attempt, struct failure_record *failure);

/* Adds the steps that an allocation took, in words. */
void record_add_ladder(struct message *message, const struct attempt *attempt);
