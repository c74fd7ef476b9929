/* The assign and fetch streams of transferers. Hold no lock. */
#pragma once

#include "driver/abi.h"

struct streams {
    CUstream assign;
    CUstream fetch;

    unsigned long long shared_in; /* the context's id, or 0 */
    unsigned users;
    struct streams *next;
};

/* In the current context. With its id for `shared_in`, the pair that others there have. */
CUresult streams_take(struct streams **streams, unsigned long long shared_in);

/* Without the driver where the context has died. */
void streams_drop(struct streams *streams, bool context_lives);
