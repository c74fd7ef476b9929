/*
 * Every launch passes through here. The gate is shut between finding a context idle and freeing in
 * it, because a launch that slipped in would make that free wait, and all others with it.
 */
#pragma once

#include <stdatomic.h>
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

/*
 * Copies, memsets and pointer queries end by themselves, and so pass a shut gate. But none may meet
 * a handle that is being replaced, so with mapped segments each such call starts with this.
 */
#define ACCESS_TO_MEMORY()                                                            \
    __attribute__((cleanup(launch_gate_end_access), unused)) bool access_is_counted = \
        __builtin_expect(launch_gate_counts_accesses, false) && launch_gate_enter_access()

extern atomic_bool launch_gate_counts_accesses;
bool launch_gate_enter_access(void);
void launch_gate_leave_access(void);

static inline void launch_gate_end_access(const bool *is_counted)
{
    if (*is_counted)
        launch_gate_leave_access();
}

/* How many have left it so far. */
uint64_t launch_gate_passed(void);

/* The rest are for the reclaim folder alone. */

void launch_gate_shut(void);
void launch_gate_open(void);

/* Whether every launch that has entered has left. At a shut gate, none then follows. */
bool launch_gate_is_clear(void);

/* Whether a launch is being held up. */
bool launch_gate_has_queue(void);

/* A sealed gate holds accesses back too, and nothing tires of waiting at it. */
void launch_gate_seal(void);
void launch_gate_unseal(void);

/* Whether no other thread is in an access. */
bool launch_gate_has_no_access(void);
