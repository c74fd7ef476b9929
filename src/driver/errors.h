/*
 * A kernel's fault, which fails every later call in its context. A hit asks the driver nothing,
 * so the context's record keeps the error for it.
 */
#pragma once

#include <stdbool.h>

#include "driver/abi.h"

bool error_is_sticky(CUresult result);

/* For a free that failed, where the fault may or may not be the current context's. Hold no lock. */
void fault_note_if_current(CUresult result);
