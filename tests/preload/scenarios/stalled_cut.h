/* In simulation: another thread's cut, stopped once it has copied its first piece. */
#pragma once

#include <stdlib.h>

#include "mapped.h"

struct stalled_cut {
    struct survivors survivors;
    pthread_t thread;
};

static inline void ask_for_the_rest(void *unused)
{
    allocate(2 * GIB - SURVIVORS * SURVIVOR);
}

/* Before the first CUDA call. */
static inline struct stalled_cut stall_a_cut(void)
{
    map_segments();
    setenv("GPUPOOL_LIMIT", "2G", 1);
    struct stalled_cut cut = {.survivors = leave_survivors(16 * MIB)};
    sim_stall("cuStreamSynchronize", SIM_ON_RETURN);
    cut.thread = start_thread(ask_for_the_rest, NULL);
    sim_await_stall();
    return cut;
}

static inline void finish_the_cut(struct stalled_cut cut)
{
    sim_resume();
    OK(pthread_join(cut.thread, NULL));
}
