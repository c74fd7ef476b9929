/* A second process on the same card, which makes CUDA calls when a scenario asks it to. */
#pragma once

#include <sys/types.h>

#include "scenario.h"

enum preload {
    WITHOUT_GPUPOOL,
    LIKE_THE_SCENARIO
};

struct partner {
    pid_t pid;
    int socket;
};

/* It inherits the settings, and dies with the scenario. */
struct partner partner_start(enum preload preload);
void partner_finish(struct partner partner);

/* Each gives the result of the partner's call. */
int partner_allocate(struct partner partner, size_t size);
int partner_free(struct partner partner); /* its last allocation */
int partner_launch_endless_kernel(struct partner partner);
int partner_end_kernel(struct partner partner);

size_t partner_free_on_card(struct partner partner);

/* What a partner without gpupool would see. */
size_t really_free_on_card(void);

enum stale_mappings {
    CLOSE_STALE, /* those that overlap the new block in the exporter's addresses */
    KEEP_STALE
};

/*
 * Exports the block around an address. The partner keeps its mappings by buffer id, as UCX does,
 * opens the block unless it has it already, and must find the words there.
 */
void partner_expect_filled(struct partner partner, void *address, unsigned word,
                           enum stale_mappings stale);

/* How many handles it has had to open. */
int partner_openings(struct partner partner);
