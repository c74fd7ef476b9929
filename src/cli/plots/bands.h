/* Bytes by holder over time, for the page's stacked chart, in bounded memory. */
#pragma once

#include "profile/holders/table.h"

enum {
    BANDS_MOST_SLOTS = 512,
    BANDS_IN_A_SLOT = 9
};

/* The moment in a slot of time at which most was in use. */
struct band_slot {
    uint64_t in_use;
    uint64_t cached; /* free in PyTorch's cache */
    uint64_t spare;  /* held by gpupool, and not live */
    struct band_height {
        const char *name; /* or NULL */
        uint64_t bytes;
    } largest[BANDS_IN_A_SLOT];
};

/* Starts as all zero. Its slots double in length whenever the run outgrows them. */
struct bands {
    struct band_slot *slots; /* the last is complete only after bands_finish */
    size_t count;
    unsigned slot_log2;
    unsigned thinning_log2;

    struct holder_table by_name; /* its peak is that of the newest slot */
    uint64_t in_cache;
    uint64_t in_tensors;
    uint64_t in_other;
    uint64_t spare;
    uint64_t cached;   /* as a summary gives it */
    bool sees_tensors; /* so that the blocks of PyTorch's cache are no holder's */
};

enum band_kind {
    BAND_TENSORS,
    BAND_TENSOR_CACHE,
    BAND_OTHER
};

/* Before the changes at that time. An earlier time than the last counts as the last. */
void bands_advance(struct bands *bands, uint64_t t);

/* The name must last. A fall wraps around. */
void bands_change(struct bands *bands, const char *name, enum band_kind kind, uint64_t rise);
void bands_set_spare(struct bands *bands, uint64_t bytes);
void bands_set_cached(struct bands *bands, uint64_t bytes);

void bands_finish(struct bands *bands, uint64_t end_t);

/* Leaves no more than that share of BANDS_MOST_SLOTS. */
void bands_thin(struct bands *bands, size_t thinning);
void bands_clear(struct bands *bands);
