#include "allocator/device/events.h"

#include "allocator/device/capture.h"
#include "base/clock.h"
#include "pool/range.h"

#define SAMPLE_INTERVAL (100 * MILLISECOND)

struct event events_describe_device(const struct device *device)
{
    return (struct event){.type = EVENT_DEVICE,
                          .device = (uint32_t)device->ordinal,
                          .name = device->name,
                          .uuid = device->uuid,
                          .size = device->capacity};
}

void events_device(const struct device *device)
{
    struct event event = events_describe_device(device);
    queue_add(&event, 0);
}

struct event events_describe_spill(const struct device *device)
{
    const struct ledger *ledger = &device->ledger;
    struct event event = {.type = EVENT_SPILL,
                          .device = (uint32_t)device->ordinal,
                          .size = ledger_spilled(ledger),
                          .duration = ledger->history.spill_duration};
    event.count = ledger->history.spill_episodes;
    event.most = ledger->peak_spilled;
    event.reserved = usage_charged(&ledger->spilled);
    event.unbacked = ledger_unbacked(ledger);
    event.moved = ledger->history.moved_bytes;
    event.cost = size_min(ledger_spill_cost(ledger), event.duration);
    return event;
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

static struct event event_of(enum event_type type, struct heap_span range)
{
    return (struct event){.type = type,
                          .device = (uint32_t)range.heap->context->device->ordinal,
                          .ptr = range.address,
                          .size = range.size,
                          .kind = range.heap->backing->kind,
                          .source = heap_is_spilled(range.heap) ? SOURCE_SPILL : SOURCE_POOL,
                          .thread = call_thread()};
}

static SLOW_PATH void log_alloc(const struct heap *heap, const struct block *block, bool reused)
{
    struct event event = event_of(EVENT_ALLOC, heap_span_of_block(heap, block));
    event.actual = block->size;
    event.reused = reused;
    event.in_capture = capture_any_open();
    call_log(event);
}

void events_alloc(const struct heap *heap, const struct block *block, bool reused)
{
    ASSERT_LOCKED(&heap->context->device->lock);
    if (UNLIKELY(watch_is_on()))
        log_alloc(heap, block, reused);
}

static SLOW_PATH void log_free(struct heap_span block)
{
    call_log(event_of(EVENT_FREE, block));
}

void events_free(struct heap_span block)
{
    ASSERT_LOCKED(&block.heap->context->device->lock);
    if (UNLIKELY(watch_is_on()))
        log_free(block);
}

void events_export(struct heap_span block)
{
    struct event event = event_of(EVENT_EXPORT, block);
    queue_add(&event, 0);
}

uint64_t events_clock(void)
{
    return queue_wants(EVENT_SEGMENT_ALLOC) ? clock_now() : 0;
}

void events_segment_alloc(struct heap_span segment, uint64_t began)
{
    if (!queue_is_open() || heap_is_spilled(segment.heap))
        return;
    struct event event = event_of(EVENT_SEGMENT_ALLOC, segment);
    queue_add(&event, began);
}

void events_release_begin(struct release_note *note, struct heap_span segment, size_t requested)
{
    note->has_segment = queue_is_open() && !heap_is_spilled(segment.heap);
    note->has_block = watch_is_on() && requested > 0;
    if (note->has_block) {
        struct heap_span block = segment;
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

void events_teardown(const struct heap *heap)
{
    const struct pool *pool = &heap->pool;
    ASSERT_LOCKED(&heap->context->device->lock);
    if (!watch_is_on())
        return;
    for (struct tree_node *node = tree_first(&pool->segments, SEGMENTS_BY_ADDRESS); node;
         node = tree_next(&pool->segments, SEGMENTS_BY_ADDRESS, node)) {
        const struct segment *segment = (const struct segment *)node;
        for (const struct block *block = segment->lowest; block; block = block->higher)
            if (block->state == BLOCK_LIVE)
                call_log_teardown(event_of(EVENT_FREE, heap_span_of_block(heap, block)));
        if (!heap_is_spilled(heap) && segment != pool->range)
            call_log_teardown(event_of(EVENT_SEGMENT_FREE, heap_span_of_segment(heap, segment)));
    }
    FOR_EACH_HANDLE (handle, pool)
        call_log_teardown(event_of(EVENT_SEGMENT_FREE, heap_span_of_segment(heap, handle)));
}

/* Not while the pool grows, since the card may not show that yet. The growth then takes one. */
static bool sample_is_due(const struct device *device)
{
    return events_clock() >= device->last_sample.time + SAMPLE_INTERVAL &&
           device->ledger.card.reserved == 0;
}

/* `seen` errs high, so that a free under way is not taken for someone else's memory. */
void events_sample_card_relock(struct context *context)
{
    struct device *device = context->device;
    if (!sample_is_due(device) || context->id == 0 || context_is_closing(context))
        return;
    size_t seen = usage_charged(&device->ledger.card);
    size_t used = context_used_on_card_relock(context);

    /* A sample that was overtaken does not use up the turn. */
    if (!sample_is_due(device) || seen != usage_charged(&device->ledger.card))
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
