/* Answers to dlsym and cuGetProcAddress, from the table of hooks. */
#pragma once

#include "driver/driver.h"
#include "driver/libc_dlsym.h"

/* Where dlsym_entry.S is to jump. */
dlsym_function *dlsym_route(void *handle, const char *name);

/* Whether lookup_symbol should answer in the place of dlsym. */
bool lookup_is_ours(void *handle, const char *name);
void *lookup_symbol(void *handle, const char *name);

/* The same for the calls by which a profiler takes CUPTI; see hooks_cupti.c. */
bool lookup_is_cupti_claim(const char *name);
void *lookup_cupti_claim(void *handle, const char *name);
