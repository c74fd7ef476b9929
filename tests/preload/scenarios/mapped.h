/* Mapped segments in which a few small blocks keep many handles. */
#pragma once

#include "scenario.h"

#define SURVIVOR (4 * MIB)

enum {
    SURVIVORS = 6
};

struct survivors {
    char *of[SURVIVORS];
};

/* Before the first CUDA call. */
void map_segments(void);

/* One at the end of each so many bytes, with data of its own. */
struct survivors leave_survivors(size_t spacing);
void expect_whole(struct survivors survivors);
