#pragma once

#include <stdlib.h>

#include "base/clock.h"
#include "base/size.h"

static inline int shortest_first(const void *first, const void *second)
{
    return size_compare(*(const uint64_t *)first, *(const uint64_t *)second);
}

/* Sorts the times, which are in nanoseconds. */
static inline double median_microseconds(uint64_t *times, size_t count)
{
    qsort(times, count, sizeof *times, shortest_first);
    uint64_t median = times[count / 2];
    return (double)median / MICROSECOND;
}
