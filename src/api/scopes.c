/* Named scopes. They start nothing, and work before CUDA does. */
#include "api/status.h"
#include "profile/stacks/scope.h"

gpupool_status gpupool_scope_push(const char *name)
{
    REQUIRE(name && *name, "the name is null or empty");
    enum scope_outcome outcome = scope_push(name);
    if (outcome == SCOPE_NO_HOST_MEMORY)
        return status_fail(GPUPOOL_OUT_OF_MEMORY, "cannot open a scope: out of host memory");
    if (outcome == SCOPE_TOO_LONG)
        return status_fail(GPUPOOL_INVALID_ARGUMENT,
                           "%s: with those around it, the name is over %d bytes", __func__,
                           SCOPE_LONGEST_PATH);
    return GPUPOOL_OK;
}

gpupool_status gpupool_scope_pop(void)
{
    REQUIRE(scope_pop(), "this thread is in no scope");
    return GPUPOOL_OK;
}
