/* The process's last failure, kept for the exit, the status file and a summary log. */
#pragma once

#include "allocator/status/sample.h"

struct failure_record {
    struct shortage shortage;
    const struct device *device;
    struct attempt attempt;
    bool has_attempt;
    bool was_printed;
    bool was_raised; /* as an error in Python */
    uint64_t number; /* from 1 */
};

/* Also numbers it, notes who holds the memory now, and starts to watch for a recovery. */
void last_failure_keep(struct failure_record *failure);

/* With what has been learnt since, which it logs. Nothing, where there has been a later one. */
void last_failure_amend(const struct failure_record *failure);

/* For use at exit. False where it cannot be had. */
bool last_failure_copy(struct failure_record *failure);

enum failure_part {
    FAILURE_HOLDERS,    /* what goes before its `oom` */
    FAILURE_WITH_SITES, /* the same, for a reader that has no single allocations */
    FAILURE_WHOLE,      /* and the `oom` too; only if it is final */
    FAILURE_WHOLE_IF_UNLOGGED
};

/* Nothing, unless it was on that device. */
void last_failure_put(event_sink *sink, const struct device *device, enum failure_part part);
