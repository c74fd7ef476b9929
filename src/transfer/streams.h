/* The two streams on which a transferer queues its copies. Hold no lock. */
#pragma once

#include "driver/abi.h"

struct streams {
    CUstream assign; /* to the device, and on it */
    CUstream fetch;  /* to the host */

    unsigned long long shared_in; /* the context's id, or 0 */
    unsigned users;
    struct streams *next;
};

/* A pair in the current context: the one shared there, given its id, or for 0 a private one. */
CUresult streams_take(struct streams **streams, unsigned long long shared_in);

/* Without the driver where the context has died. */
void streams_drop(struct streams *streams, bool context_lives);
