#include "allocator/device/events.h"

#include "allocator/device/process.h"
#include "allocator/unpooled/cupti_listener.h"
#include "base/clock.h"
#include "driver/driver.h"
#include "profile/cupti/subscriber.h"
#include "profile/log/file_list.h"
#include "profile/stacks/stack.h"

#define SAMPLE_INTERVAL (100 * MILLISECOND)

void events_prepare(void)
{
    static atomic_flag prepared = ATOMIC_FLAG_INIT;
    int version = 0;
    if (!process_logs() || atomic_flag_test_and_set(&prepared))
        return;
    process_note_driver_in_use();
    file_list_note_cuda();
    if (process_settings()->cupti && DRIVER(cuDriverGetVersion, &version) == CUDA_SUCCESS)
        subscriber_start(version, cupti_listener);
}

void events_start(void)
{
    static atomic_flag started = ATOMIC_FLAG_INIT;
    if (!process_logs())
        return;
    events_prepare();
    stack_start(process_settings()->stacks);
    writer_start(process_settings());
    if (process_settings()->cupti)
        subscriber_announce();
    else if (!atomic_flag_test_and_set(&started))
        queue_add(&(struct event){.type = EVENT_CUPTI, .state = STATE_OFF}, 0);
    /* The call under way may be an allocation: cuMemCreate needs no context. */
    if (queue_is_open())
        call_note_stack();
}

void events_device(const struct device *device)
{
    queue_add(&(struct event){.type = EVENT_DEVICE,
                              .device = (uint32_t)device->ordinal,
                              .name = device->name,
                              .uuid = device->uuid,
                              .size = device->capacity},
              0);
}

/* For all processes. Zero where the driver does not say. */
static size_t used_on_card(void)
{
    size_t free_bytes = 0;
    size_t total = 0;
    CUstreamCaptureMode mode = driver_relax_capture_mode();
    DRIVER(cuMemGetInfo_v2, &free_bytes, &total);
    driver_restore_capture_mode(mode);
    return size_left(total, free_bytes);
}

void events_failure(struct device *device, enum event_kind kind, size_t size,
                    enum event_cause cause)
{
    if (!queue_is_open() || !device)
        return;
    const struct context *current = kind == KIND_PINNED ? NULL : context_current();
    size_t used = current && current->device == device ? used_on_card() : 0;
    const struct usage *usage = kind == KIND_PINNED ? &device->pinned : &device->usage;
    device_lock(device);
    call_log((struct event){.type = EVENT_OOM,
                            .device = (uint32_t)device->ordinal,
                            .size = size,
                            .kind = kind,
                            .cause = cause,
                            .live = usage->live + usage->unpooled,
                            .held = usage->held + usage->unpooled,
                            .stranded = usage_stranded(usage),
                            .used = used});
    device_unlock(device);
    writer_flush();
}

void events_retry(const struct device *device, enum event_kind kind, size_t size,
                  enum event_cause cause, enum event_step step)
{
    if (!queue_is_open() || !device)
        return;
    queue_add(&(struct event){.type = EVENT_RETRY,
                              .device = (uint32_t)device->ordinal,
                              .size = size,
                              .kind = kind,
                              .cause = cause,
                              .step = step,
                              .thread = call_thread()},
              0);
}

static struct event event_of(enum event_type type, struct range range)
{
    return (struct event){.type = type,
                          .device = (uint32_t)range.context->device->ordinal,
                          .ptr = range.address,
                          .size = range.size,
                          .kind = events_kind(range.context, range.pool),
                          .source = SOURCE_POOL,
                          .thread = call_thread()};
}

static void log_alloc(struct context *context, struct pool *pool, CUdeviceptr address, bool reused)
{
    const struct block *block = pool_block_at(pool, address);
    struct event event =
        event_of(EVENT_ALLOC, (struct range){context, pool, address, block_requested(block)});
    event.actual = block->size;
    event.reused = reused;
    call_log(event);
}

void events_alloc(struct context *context, struct pool *pool, CUdeviceptr address, bool reused)
{
    if (queue_is_open())
        log_alloc(context, pool, address, reused);
}

void events_free(struct range block)
{
    if (queue_is_open())
        call_log(event_of(EVENT_FREE, block));
}

uint64_t events_clock(void)
{
    return queue_is_open() ? clock_now() : 0;
}

void events_segment_alloc(struct range segment, uint64_t began)
{
    if (!queue_is_open())
        return;
    struct event event = event_of(EVENT_SEGMENT_ALLOC, segment);
    queue_add(&event, began);
}

void events_release_begin(struct release_note *note, struct range segment, size_t requested)
{
    note->has_segment = queue_is_open();
    note->has_block = note->has_segment && requested > 0;
    if (note->has_block) {
        struct range block = segment;
        block.size = requested;
        call_begin_free(&note->block, event_of(EVENT_FREE, block));
    }
    if (note->has_segment) {
        note->segment = (struct pending_free){.event = event_of(EVENT_SEGMENT_FREE, segment),
                                              .began = clock_now()};
        queue_begin_free(&note->segment);
    }
}

void events_release_end(struct release_note *note, bool happened)
{
    if (note->has_block)
        call_end_free(&note->block, happened);
    if (note->has_segment)
        queue_end_free(&note->segment, happened);
}

static void log_teardown(enum event_type type, struct range range)
{
    struct event event = event_of(type, range);
    event.source = SOURCE_TEARDOWN;
    queue_add(&event, 0);
}

void events_teardown(const struct context *context, const struct pool *pool)
{
    if (!queue_is_open())
        return;
    for (struct tree_node *node = tree_first(&pool->segments, SEGMENTS_BY_ADDRESS); node;
         node = tree_next(&pool->segments, SEGMENTS_BY_ADDRESS, node)) {
        const struct segment *segment = (const struct segment *)node;
        for (const struct block *block = segment->lowest; block; block = block->higher)
            if (block->state == BLOCK_LIVE)
                log_teardown(EVENT_FREE,
                             (struct range){context, pool, block->address, block_requested(block)});
        log_teardown(EVENT_SEGMENT_FREE,
                     (struct range){context, pool, segment->address, segment->size});
    }
}

/* Not while the pool grows, since the card may not show that yet. The growth then takes one. */
static bool sample_is_due(const struct device *device)
{
    return events_clock() >= device->last_sample.time + SAMPLE_INTERVAL &&
           device->usage.reserved == 0;
}

/* `seen` errs high, so that a free under way is not taken for someone else's memory. */
void events_sample_card(struct context *context)
{
    struct device *device = context->device;
    if (!sample_is_due(device) || context_is_closing(context) || !context_hold(context))
        return;
    size_t seen = usage_charged(&device->usage);
    size_t used = 0;
    bool pushed;
    device_unlock(device);
    if (driver_enter_context(context->handle, &pushed) == CUDA_SUCCESS)
        used = used_on_card();
    driver_leave_context(pushed);
    device_lock(device);
    context_drop(context);

    /* A sample that was overtaken does not use up the turn. */
    if (!sample_is_due(device) || seen != usage_charged(&device->usage))
        return;
    struct card_sample *last = &device->last_sample;
    last->time = clock_now();
    if (used == 0 || (used == last->used && seen == last->seen))
        return;
    last->used = used;
    last->seen = seen;
    queue_add(
        &(struct event){
            .type = EVENT_CARD, .device = (uint32_t)device->ordinal, .used = used, .seen = seen},
        0);
}
