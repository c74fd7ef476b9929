#include "cli/analysis/layout.h"

#include "base/size.h"
#include "cli/common/host.h"

void layout_add(struct layout *layout, const struct event *event, bool is_pooled)
{
    struct placed *range = HOST_APPEND(layout->ranges, layout->range_count);
    *range = (struct placed){event->ptr, event->size, event->stack, event->kind, PLACED_SEGMENT};
    if (event->type == EVENT_ALLOC || event->type == EVENT_FREE)
        range->role = is_pooled ? PLACED_BLOCK : PLACED_ALONE;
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

void layout_arrange(struct layout *layout)
{
    if (layout->range_count == 0)
        return;
    qsort(layout->ranges, layout->range_count, sizeof *layout->ranges, by_place);
    set_misfits_apart(layout);
    qsort(layout->ranges, layout->range_count, sizeof *layout->ranges, by_place);

    const struct placed *end = layout->ranges + layout->range_count;
    for (const struct placed *range = layout->ranges; range < end;) {
        struct row row = {range, range + (range->role == PLACED_SEGMENT), 0};
        for (range++; range < end && range->role == PLACED_BLOCK;)
            range++;
        row.block_count = (size_t)(range - row.blocks);
        *HOST_APPEND(layout->rows, layout->row_count) = row;
    }
    qsort(layout->rows, layout->row_count, sizeof *layout->rows, largest_first);
}

void layout_clear(struct layout *layout)
{
    free(layout->ranges);
    free(layout->rows);
}
