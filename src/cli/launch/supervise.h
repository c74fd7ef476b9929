/* Running a program as our child, as nearly as can be as if we had become it. */
#pragma once

#include <stdbool.h>

/* Returns only where it fails, with a line and the exit status that a shell would give. */
int supervise_exec(char **command);

/* Passes on the signals that we are sent. Gives the status from waitpid. */
int supervise_child(char **command);

bool supervise_could_not_start(int status);

/* Dies of the child's signal, or else gives its exit status. */
int supervise_end_alike(int status);
