/* What the exported hooks share. They hold no policy: that is in src/allocator. */
#pragma once

#include "allocator/calls/request.h"
#include "allocator/device/process.h"
#include "driver/driver.h"
#include "profile/stacks/call.h"

/* A function that is defined under the driver's name becomes what hook_entries.c jumps to. */
#define RENAME(symbol, ...) __typeof__(symbol) symbol __asm__("hook_" #symbol);
#define DECLARE(symbol, ...) forwarded_function hook_##symbol;
DRIVER_SERVED(RENAME) // NOLINT(readability-redundant-declaration)
DRIVER_WATCHED(RENAME)
DRIVER_LAUNCHES(DECLARE)
DRIVER_LOADS(DECLARE)
DRIVER_CHECKED(DECLARE)
#undef RENAME
#undef DECLARE

/* Calls a forwarded function, again after each release for as long as it runs out of memory. */
CUresult hooks_forward(enum driver_entry entry, FORWARDED_PARAMETERS);

/* The stream that a _ptsz call means, under a name that the legacy calls understand too. */
static inline CUstream per_thread(CUstream stream)
{
    return stream ? stream : CU_STREAM_PER_THREAD;
}
