/* What the scenarios of GPUPOOL_COPY_THREADS share. */
#pragma once

#include "scenario.h"

/* Several times as long as the ring. */
#define LARGE (40 * MIB + 4099)
#define RING (8 * MIB)

/* Before the first CUDA call. It also slows simulated copies, so that the ring fills up. */
void stage_copies(void);

/* How many threads then share a copy, with the caller. */
int staging_threads(void);

/* Whether this process would stage a copy of that size, if nothing else were in the way. */
bool stages(size_t size);

/* Both count from the last call of either. */
uint64_t staged_since_last_asked(void);
void expect_staged(unsigned copies);

char *new_pageable(size_t size);

/* Pageable memory, in which a piece that is misplaced by any distance shows. */
char *new_noise(size_t size, uint64_t seed);

/* Over what new_noise gave for that size. */
void write_noise(void *bytes, size_t size, uint64_t seed);

/* As PyTorch's expandable segments: one handle of that size each, side by side. */
#define HANDLE (20 * MIB)
char *map_handles(size_t count);

/* Both ways, with a handler that unlocks each page, and must run on this thread. */
void copy_through_guarded_pages(void);

void expect_on_device(const void *block, const char *bytes, size_t size);
