/*
 * Every launch passes through here. The gate is shut between finding a context idle and freeing in
 * it, because a launch that slipped in would make that free wait, and all others with it.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* For THROUGH_LAUNCH_GATE. */
void launch_gate_enter(void);
void launch_gate_leave(void);

/* The result of a driver call that queues work which may never end. */
#define THROUGH_LAUNCH_GATE(call)   \
    ({                              \
        launch_gate_enter();        \
        CUresult launched = (call); \
        launch_gate_leave();        \
        launched;                   \
    })

/* How many have left it so far. */
uint64_t launch_gate_passed(void);

/* The rest are for the reclaim folder alone. */

void launch_gate_shut(void);
void launch_gate_open(void);

/* Whether every launch that has entered has left. At a shut gate, none then follows. */
bool launch_gate_is_clear(void);

/* Whether a launch is being held up. */
bool launch_gate_has_queue(void);
