/*
 * Pinned pages are shared with a forked child, not copied. So a block that was live at a fork is
 * never handed out again: the child may still be reading it.
 */
#pragma once

#include "allocator/device/context.h"

/* Needs the device's lock. Comes before each allocation from the heap, and each free into it. */
void forks_retire_live_blocks(struct heap *heap);
