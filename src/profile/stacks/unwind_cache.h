/*
 * Stacks that have been unwound before. Unwinding reads tables for each frame; but where the same
 * return addresses lie in the same places, the stack is the same, and that takes a load a frame.
 */
#pragma once

#include "profile/log/event.h"
#include "profile/stacks/modules.h"

/* Sanitizers fence off parts of a frame. */
#define READS_THE_STACK __attribute__((no_sanitize("address", "thread")))

struct step {
    const uintptr_t *slot; /* on the stack */
    uintptr_t word;        /* the return address or frame pointer that it held */
};

struct unwound {
    const struct step *steps; /* from the inside out */
    size_t step_count;
    const uint32_t *frames;
    size_t frame_count;
    const struct module *caller; /* of the first frame */
};

/* `start` must tell apart the stack pointers at which cached stacks begin. What is found lasts. */
const struct unwound *unwind_cache_find(uintptr_t start);

/* Keeps a copy, unless the cache is full. */
void unwind_cache_keep(uintptr_t start, const struct unwound *unwound);
