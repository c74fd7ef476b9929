/* When a summary log takes its next sample. */
#pragma once

#include "base/clock.h"
#include "base/size.h"

/*
 * A sample waits for longer, the older the run is and the more the last one wrote. So the log grows
 * by at most SCHEDULE_BYTES each time that the run's age is multiplied by e, whatever is in it.
 */
#define SCHEDULE_BYTES (5 * MIB / 2)
#define SCHEDULE_LEAST_SAMPLE (8 * KIB)

static inline uint64_t schedule_next_sample(uint64_t age, uint64_t bytes_of_last)
{
    uint64_t pause = age / SCHEDULE_BYTES * size_max(bytes_of_last, SCHEDULE_LEAST_SAMPLE);
    return age + size_max(pause, SECOND);
}
