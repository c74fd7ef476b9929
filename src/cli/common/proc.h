/* What /proc says of a process. */
#pragma once

#include <stdbool.h>

/* All zero where there is no such process. */
struct proc_state {
    bool runs; /* it has not ended, whether or not its parent has noticed */
    bool is_stopped;
    unsigned parent;
    unsigned long long started; /* tells it from a later one with its pid */
};

struct proc_state proc_state_of(unsigned pid);
