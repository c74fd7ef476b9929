/* Driver calls that may destroy contexts, and with them all their memory. */
#pragma once

#include "driver/abi.h"

enum {
    TEARDOWN_ANY_DEVICE = -1
};

/* The contexts that a call might destroy. */
struct teardown {
    CUdevice ordinal;
    CUcontext handle; /* NULL for any */
    bool certain;     /* success means that they are gone, and their handles must not be used */
};

/* Around the driver's call. teardown_end passes the result through. */
void teardown_begin(struct teardown teardown);
CUresult teardown_end(struct teardown teardown, CUresult result);
