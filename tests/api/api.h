/* Scenarios of the C API. They are linked to the library, so "bare" means linked and not preloaded.
 */
#pragma once

#include <gpupool.h>
#include <string.h>

#include "../preload/scenarios/scenario.h"

#define EXPECT_FAILURE(call, status, words)               \
    do {                                                  \
        EXPECT(call, status);                             \
        EXPECT(!strstr(gpupool_message(), words), false); \
    } while (0)

/* These two are for device 0. */
void *take(size_t size, unsigned flags);
gpupool_transfer *new_transfer(unsigned flags);

void expect_refusal(size_t size, int device, unsigned flags, gpupool_status status,
                    const char *words);
gpupool_statistics statistics_of(int device);
