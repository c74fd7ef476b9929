/* What a job's numbers suggest. */
#pragma once

#include "cli/analysis/job.h"

enum {
    ADVICE_MOST = 16
};

/* Never empty. Each piece is given once, for the first account that calls for it. */
struct advice {
    size_t count;
    struct piece {
        const char *topic;
        char *text;
    } pieces[ADVICE_MOST];
};

struct advice advice_for(const struct job *job);
void advice_clear(struct advice *advice);
