/* From this thread, a handle or a stream to the context that owns its allocations. Hold no lock. */
#pragma once

#include "allocator/device/context.h"

/* Each gives NULL where there is none that we can serve. */
struct context *context_current(void);
struct context *context_of_handle(CUcontext handle);
struct context *context_of_stream(CUstream stream);

/* For a handle that is known not to be a green context's. */
struct context *context_add(CUcontext handle, CUdevice ordinal);

/* What this thread's last context_current gave, which may since have died; or NULL. */
struct context *context_recent(void);
