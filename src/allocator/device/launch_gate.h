/*
 * Every launch passes through here. The gate is shut between finding a context idle and freeing in
 * it, because a launch that slipped in would make that free wait, and all others with it.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Around the driver's call. */
void launch_gate_enter(void);
void launch_gate_leave(void);

uint64_t launch_gate_passed(void);

/* The rest are for idle.c alone. */

void launch_gate_shut(void);
void launch_gate_open(void);

/* For the background thread, before a wait that may not end: its launch_gate_shut lapses at `time`,
 * or never at 0. */
void launch_gate_set_lapse(uint64_t time);

/* Whether every launch that has entered has left. At a shut gate, none then follows. */
bool launch_gate_is_clear(void);

/* Whether a launch is being held up. */
bool launch_gate_has_queue(void);
