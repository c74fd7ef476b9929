/* Where blocks lay in their segments at one moment. */
#pragma once

#include "profile/log/event.h"

/* A block or a segment. */
struct placed {
    uint64_t address;
    uint64_t size;
    uint32_t stack;
    enum event_kind kind;
    enum __attribute__((packed)) {
        PLACED_SEGMENT,
        PLACED_BLOCK,
        PLACED_ALONE /* not pooled */
    } role;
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
void layout_add(struct layout *layout, const struct event *event, bool is_pooled);

/* Makes the rows, largest first. Once, after the last range. */
void layout_arrange(struct layout *layout);
void layout_clear(struct layout *layout);
