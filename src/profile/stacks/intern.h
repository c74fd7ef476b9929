/* Modules, frames and stacks, each logged once and from then on named by a number. Hold no lock. */
#pragma once

#include "profile/live/call_site.h"
#include "profile/log/event.h"

/* Each gives a number from 1, or 0 where there is no room for more. */

/* Of the file at `path`. Its build id may be empty. */
uint32_t intern_module(const char *path, const char *build_id, uint64_t size, uint64_t modified);
uint32_t intern_native_frame(uint32_t module, uint64_t offset);
struct named_frame intern_python_frame(const char *file, const char *function, uint32_t line);

/* The native frames and then the Python ones, each list ending with 0; then the scope, a string. */
uint32_t intern_stack(const uint32_t *key, size_t length);
