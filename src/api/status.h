/* How the API's calls fail: a status, and a message that stays with the thread. */
#pragma once

#include <gpupool.h>

#include "driver/abi.h"

/* Each sets the message, and returns the status. */

__attribute__((format(printf, 2, 3))) gpupool_status status_fail(gpupool_status status,
                                                                 const char *format, ...);

/* Nothing is set for a success. The message is "cannot ...: " and the driver's reason. */
__attribute__((format(printf, 2, 3))) gpupool_status status_of(CUresult result, const char *format,
                                                               ...);

const char *status_reason(CUresult result);

/* These two return from the function that they are in. */

#define REQUIRE(condition, complaint)                                                    \
    do {                                                                                 \
        if (!(condition))                                                                \
            return status_fail(GPUPOOL_INVALID_ARGUMENT, "%s: %s", __func__, complaint); \
    } while (0)

#define TRY(call)                        \
    do {                                 \
        gpupool_status failure = (call); \
        if (failure != GPUPOOL_OK)       \
            return failure;              \
    } while (0)
