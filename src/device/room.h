/* The cache as the rest of the program meets it: counted as free, and given up on demand. */
#pragma once

#include "driver/abi.h"

CUresult room_get_info(size_t *free_bytes, size_t *total);

/*
 * After an allocator that we do not pool has run out of memory. Each releases one device's cache,
 * and is true where another try may now succeed.
 */
bool room_make_in_current_context(void);
bool room_make_for_stream(CUstream stream);
bool room_make_at(const CUmemLocation *location);
