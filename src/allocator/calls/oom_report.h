/*
 * Telling the log and the user of an allocation that failed. Hold no lock; for device memory, have
 * the failing context current.
 */
#pragma once

#include "allocator/device/device.h"
#include "profile/log/event.h"

struct refusal {
    enum event_kind kind;
    size_t size;
    enum event_cause cause;
    const struct attempt *attempt; /* the pool's, or NULL */
};

/* It is in the log's file on return. The device may be NULL. */
void oom_report(struct device *device, struct refusal refusal);

/* For a failure that PyTorch will raise, after whatever it was refused on this thread. */
void oom_report_tensor(struct device *device, size_t size);

/* This thread's last refusal was not the end of a tensor's request. */
void oom_report_forget_refusal(void);

/* Prints the verdict on the last failure, unless that has been printed or recovered from. */
void oom_report_at_exit(int status);

/* Adds the steps that an allocation took, in words. */
void oom_report_add_ladder(struct message *message, const struct attempt *attempt);
