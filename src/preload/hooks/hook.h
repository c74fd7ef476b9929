/* What the exported hooks share. They hold no policy: that is in src/allocator. */
#pragma once

#include "allocator/calls/retry.h"
#include "allocator/device/process.h"
#include "driver/driver.h"
#include "profile/stacks/call.h"

/* Calls a forwarded function, again after each release for as long as it runs out of memory. */
CUresult hooks_forward(enum driver_entry entry, FORWARDED_PARAMETERS);

/* The stream that a _ptsz call means, under a name that the legacy calls understand too. */
static inline CUstream per_thread(CUstream stream)
{
    return stream ? stream : CU_STREAM_PER_THREAD;
}
