/* Where blocks lay in their segments at one moment. */
#pragma once

#include "cli/input/reader.h"

/* A block, a segment or a tensor. */
struct placed {
    uint64_t address;
    uint64_t size;
    uint32_t stack;
    enum event_kind kind;
    enum __attribute__((packed)) {
        PLACED_SEGMENT,
        PLACED_BLOCK,
        PLACED_TENSOR, /* a block, once arranged */
        PLACED_ALONE   /* not pooled */
    } role;
    bool is_tensor_cache;
};

/* Starts as all zero. */
struct layout {
    struct placed *ranges;
    size_t range_count;
    struct row {
        const struct placed *segment; /* or a block that has none, which is then the one block */
        const struct placed *blocks;  /* by address, and never overlapping */
        size_t block_count;
    } *rows;
    size_t row_count;
};

/* `event` is the allocation or its free. */
void layout_add(struct layout *layout, const struct event *event, const struct pairing *pairing);

/*
 * Makes the rows, largest first. Once, after the last range. Where the log has each tensor, the
 * blocks of PyTorch's cache become segments, with the tensors for their blocks.
 */
void layout_arrange(struct layout *layout, bool has_tensors);
void layout_clear(struct layout *layout);
