#include "allocator/reclaim/headroom.h"

void headroom_measure_relock(struct context *context)
{
    struct device *device = context->device;
    size_t used = context_used_on_card_relock(context);
    if (used > 0)
        usage_note_free_on_card(&device->usage, size_left(device->capacity, used));
}
