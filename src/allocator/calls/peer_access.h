/* The calls after which one context may use another's blocks. Hold no lock. */
#pragma once

#include <stdbool.h>

#include "driver/abi.h"

/* Every context can reach pinned memory and copy to any block, even one that never allocates. */
void peer_access_note_context(CUcontext handle, CUdevice ordinal);

/* After a call that makes or destroys one. Passes the result through. */
CUresult peer_access_note_green_context(bool made, CUresult result);

/* After the current context has tried to gain or drop access to another's memory. */
CUresult peer_access_note_change(CUcontext accessed, bool enabled, CUresult result);

/* After a call that gives a context these flags. Passes the result through. */
CUresult peer_access_note_flags(unsigned flags, CUresult result);
