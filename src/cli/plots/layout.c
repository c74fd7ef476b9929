#include "cli/plots/layout.h"

#include "base/size.h"
#include "cli/common/host.h"

void layout_add(struct layout *layout, const struct event *event, const struct pairing *pairing)
{
    if (event_is_of_a_handles_segment(event))
        return;
    struct placed *range = HOST_APPEND(layout->ranges, layout->range_count);
    *range = (struct placed){event->ptr,  event->size,    event->stack,
                             event->kind, PLACED_SEGMENT, pairing->is_tensor_cache};
    bool is_page = pairing->is_tensor_cache && pairing->address;
    if (is_page)
        range->address = pairing->address;
    if (event_is_of_a_tensor(event))
        range->role = PLACED_TENSOR;
    else if (event->type == EVENT_ALLOC || event->type == EVENT_FREE)
        range->role = (pairing->is_pooled && event_has_address(event)) || is_page ? PLACED_BLOCK
                                                                                  : PLACED_ALONE;
}

/* Each segment, then its blocks; and last, what stands alone. */
static int by_place(const void *first, const void *second)
{
    const struct placed *a = first;
    const struct placed *b = second;
    int order = (a->role == PLACED_ALONE) - (b->role == PLACED_ALONE);
    if (order == 0)
        order = size_compare(a->address, b->address);
    return order ? order : (int)a->role - (int)b->role;
}

static int largest_first(const void *first, const void *second)
{
    const struct placed *a = ((const struct row *)first)->segment;
    const struct placed *b = ((const struct row *)second)->segment;
    int order = size_compare(b->size, a->size);
    return order ? order : by_place(a, b);
}

/* Each handle of a mapped segment is logged as a segment, and blocks cross their ends. */
static void join_segments_under_blocks(struct layout *layout)
{
    struct placed *segment = NULL;
    uint64_t blocks_end = 0;
    size_t kept = 0;
    for (size_t i = 0; i < layout->range_count; i++) {
        struct placed range = layout->ranges[i];
        if (range.role == PLACED_SEGMENT && segment && blocks_end > range.address &&
            segment->address + segment->size == range.address) {
            segment->size += range.size;
            continue;
        }
        layout->ranges[kept++] = range;
        segment = range.role == PLACED_SEGMENT ? &layout->ranges[kept - 1] : segment;
        blocks_end = range.role == PLACED_BLOCK ? range.address + range.size : blocks_end;
    }
    layout->range_count = kept;
}

/* A log that has been filtered may have blocks without their segments. */
static void set_misfits_apart(struct layout *layout)
{
    uint64_t free_from = 0;
    uint64_t room = 0;
    for (struct placed *range = layout->ranges; range < layout->ranges + layout->range_count;
         range++) {
        uint64_t gap = range->address - free_from;
        if (range->role == PLACED_SEGMENT) {
            free_from = range->address;
            room = range->size;
        } else if (range->role == PLACED_BLOCK && gap <= room && range->size <= room - gap &&
                   room > 0) {
            free_from = range->address + range->size;
            room -= gap + range->size;
        } else {
            range->role = PLACED_ALONE;
        }
    }
}

/* Takes a block out of the pool's segment, and gives what is left above it. */
static struct placed cut_out(struct placed *segment, const struct placed *block)
{
    uint64_t offset = block->address - segment->address;
    struct placed above = *segment;
    above.address = block->address + block->size;
    above.size = size_left(segment->size - offset, block->size);
    segment->size = offset;
    return above;
}

/* For ranges that are in order, and which it leaves out of order. */
static void make_segments_of_tensor_cache(struct layout *layout)
{
    struct placed *made = NULL;
    size_t count = 0;
    size_t pools = SIZE_MAX; /* the last segment of each */
    size_t pytorchs = SIZE_MAX;
    for (size_t i = 0; i < layout->range_count; i++) {
        struct placed range = layout->ranges[i];
        bool is_cache = range.is_tensor_cache && range.role == PLACED_BLOCK;
        if (is_cache && range.kind == KIND_MAPPED && pytorchs < count &&
            made[pytorchs].kind == KIND_MAPPED &&
            made[pytorchs].address + made[pytorchs].size == range.address) {
            made[pytorchs].size += range.size;
            continue;
        }
        if (is_cache && pools < count && range.address - made[pools].address < made[pools].size) {
            struct placed above = cut_out(&made[pools], &range);
            pools = count;
            *HOST_APPEND(made, count) = above;
        }
        pools = range.role == PLACED_SEGMENT ? count : pools;
        pytorchs = is_cache ? count : pytorchs;
        if (is_cache || range.role == PLACED_TENSOR)
            range.role = is_cache ? PLACED_SEGMENT : PLACED_BLOCK;
        *HOST_APPEND(made, count) = range;
    }
    free(layout->ranges);
    layout->ranges = made;
    layout->range_count = 0;
    for (size_t i = 0; i < count; i++)
        if (made[i].size > 0)
            made[layout->range_count++] = made[i];
}

static void sort_by_place(struct layout *layout)
{
    if (layout->ranges)
        qsort(layout->ranges, layout->range_count, sizeof *layout->ranges, by_place);
}

void layout_arrange(struct layout *layout, bool has_tensors)
{
    if (layout->range_count == 0)
        return;
    sort_by_place(layout);
    join_segments_under_blocks(layout);
    if (has_tensors) {
        make_segments_of_tensor_cache(layout);
        sort_by_place(layout);
    }
    set_misfits_apart(layout);
    sort_by_place(layout);

    const struct placed *end = layout->ranges + layout->range_count;
    for (const struct placed *range = layout->ranges; range < end;) {
        struct row row = {range, range + (range->role == PLACED_SEGMENT), 0};
        for (range++; range < end && range->role == PLACED_BLOCK;)
            range++;
        row.block_count = (size_t)(range - row.blocks);
        *HOST_APPEND(layout->rows, layout->row_count) = row;
    }
    if (layout->rows)
        qsort(layout->rows, layout->row_count, sizeof *layout->rows, largest_first);
}

void layout_clear(struct layout *layout)
{
    free(layout->ranges);
    free(layout->rows);
}
