/*
 * A library that is loaded with RTLD_DEEPBIND prefers its own dependencies to what is preloaded.
 * Its calls would go round the hooks, and its free of one block could take a whole segment.
 */
#pragma once

/* Binds the loader's and the driver's functions in it and its dependencies as in any other. */
void deep_binding_hook(const char *name);
