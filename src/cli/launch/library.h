/* The libgpupool.so that belongs with this command. */
#pragma once

#include <stdbool.h>

/* For the caller to free. NULL, with a line, where it is missing. */
char *library_find(void);

/* Adds it to LD_PRELOAD, for the programs that we start. False, with a line, where that fails. */
bool library_preload(void);
