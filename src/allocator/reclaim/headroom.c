#include "allocator/reclaim/headroom.h"

#include "base/host_room.h"

#define PAUSE_BETWEEN_MEASUREMENTS (100 * MILLISECOND)

/* The program can take gigabytes a second with malloc, unseen, so the cache keeps well clear. */
enum {
    PARTS_OF_THE_ROOM = 8
};

void headroom_measure_relock(struct context *context)
{
    struct device *device = context->device;
    size_t used = context_used_on_card_relock(context);
    if (used > 0)
        usage_note_free_on_card(&device->usage, size_left(device->capacity, used));
}

static void note_room(struct usage *usage, size_t room)
{
    usage->host_share = (room + usage->cached) / PARTS_OF_THE_ROOM;
}

void headroom_measure_host_relock(struct device *device)
{
    uint64_t now = clock_now();
    if (now < device->next_host_measurement)
        return;
    device->next_host_measurement = now + PAUSE_BETWEEN_MEASUREMENTS;
    device_unlock(device);
    size_t room = host_room("");
    device_lock(device);
    note_room(&device->pinned, room);
    if (device->is_integrated)
        note_room(&device->usage, room);
}
