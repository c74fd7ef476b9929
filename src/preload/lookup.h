/* Answers to dlsym and cuGetProcAddress, from the table of hooks. */
#pragma once

#include "driver/driver.h"
#include "driver/libc_dlsym.h"

/* Where loader_entries.S is to jump. */
dlsym_function *dlsym_route(void *handle, const char *name);
dlopen_function *dlopen_route(const char *name, int flags, const void *caller);

bool lookup_has_hook(const char *name);

/* Whether lookup_symbol should answer in the place of dlsym. */
bool lookup_is_ours(void *handle, const char *name);
void *lookup_symbol(void *handle, const char *name);

/* The same for CUPTI's functions; see cupti_stand_ins.c. */
bool lookup_is_ours_in_cupti(void *handle, const char *name);
void *lookup_in_cupti(void *handle, const char *name);
