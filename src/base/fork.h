/*
 * Handlers for every way in which glibc copies a process. fork runs them itself, and the hooks for
 * _Fork and clone do so for those. A signal's handler may call _Fork, so they must take no lock.
 */
#pragma once

#include <stdbool.h>

struct fork_handlers {
    void (*before)(void); /* each may be NULL */
    void (*in_parent)(void);
    void (*in_child)(bool shares_descriptors);
    struct fork_handlers *next;
};

/* Once for each, which must last. False where the host has no memory. */
bool fork_add_handlers(struct fork_handlers *handlers);

/* These keep errno. */
void fork_run_before(void);
void fork_run_in_parent(void);
void fork_run_in_child(bool shares_descriptors);
