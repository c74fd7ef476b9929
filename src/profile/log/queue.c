#include "profile/log/queue.h"

#include <stdlib.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/lock.h"
#include "base/size.h"
#include "base/thread.h"

enum {
    WORTH_WRITING = 2048,
    LONG = 16 * WORTH_WRITING,
    MOST_EVENTS = 1 << 20
};

atomic_bool queue_accepts;

static struct lock lock = LOCK_INITIALIZER(LOCK_QUEUE);
static pthread_cond_t writer_wanted;
static struct batch waiting;
static struct pending_free *pending_frees;
static bool hurried;

static uint64_t opened_at;
static atomic_uint wanted_types;
static atomic_bool is_long;
static atomic_bool overflowed;

#define BIT(type) (1U << EVENT_##type)
#define OF_SAMPLES (BIT(SITE) | BIT(LEVELS) | BIT(COUNTS))
#define OF_ANY_LOG                                                                     \
    (BIT(DEVICE) | BIT(CUPTI) | BIT(END) | BIT(OOM) | BIT(TENSOR_OOM) | BIT(TENSORS) | \
     BIT(HOLDER) | BIT(PEAK) | BIT(SPILL) | BIT(ROLES) | BIT(FINDING))

_Static_assert(EVENT_TYPES <= 32, "a set of types is one word");

bool queue_wants(enum event_type type)
{
    return queue_is_open() && atomic_load_explicit(&wanted_types, memory_order_relaxed) >> type & 1;
}

void queue_open(bool is_summary)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    lock_take(&lock);
    pthread_cond_init(&writer_wanted, &attributes);
    opened_at = clock_now();
    wanted_types = is_summary ? OF_ANY_LOG | OF_SAMPLES : ~OF_SAMPLES;
    queue_accepts = true;
    lock_release(&lock);
    pthread_condattr_destroy(&attributes);
}

uint64_t queue_time_of(uint64_t clock_time)
{
    return queue_accepts && clock_time > opened_at ? clock_time - opened_at : 1;
}

void queue_close(void)
{
    queue_accepts = false;
}

static bool grow(void)
{
    size_t capacity = size_max(2 * waiting.capacity, WORTH_WRITING);
    struct event *events =
        capacity <= MOST_EVENTS ? realloc(waiting.events, capacity * sizeof *events) : NULL;
    if (!events)
        return false;
    waiting.events = events;
    waiting.capacity = capacity;
    return true;
}

static void wake_writer(void)
{
    hurried = true;
    pthread_cond_signal(&writer_wanted);
}

static queue_ticket append(const struct event *event, uint64_t began)
{
    ASSERT_LOCKED(&lock);
    if (!queue_wants(event->type))
        return 0;
    /* A log with a hole in it would mislead, so it ends here. */
    if (waiting.count == waiting.capacity && !grow()) {
        overflowed = true;
        queue_close();
        return 0;
    }
    uint64_t now = clock_now();
    struct event *queued = &waiting.events[waiting.count++];
    *queued = *event;
    if (!event->t)
        queued->t = now - opened_at;
    if (began)
        queued->duration = now - began;
    if (waiting.count == WORTH_WRITING)
        wake_writer();
    if (waiting.count == LONG)
        is_long = true;
    return ++waiting.last;
}

static void unlist(struct pending_free *pending, bool happened)
{
    DL_DELETE(pending_frees, pending);
    pending->listed = false;
    pending->ticket = happened ? append(&pending->event, pending->began) : 0;
}

static bool overlap(const struct event *a, const struct event *b)
{
    if (!event_has_address(a) || !event_has_address(b))
        return a->kind == b->kind && a->ptr == b->ptr;
    return a->ptr - b->ptr < b->size || b->ptr - a->ptr < a->size;
}

static void settle_frees_of(const struct event *allocation)
{
    struct pending_free *pending;
    struct pending_free *next;
    DL_FOREACH_SAFE (pending_frees, pending, next)
        if (overlap(&pending->event, allocation))
            unlist(pending, true);
}

queue_ticket queue_add(const struct event *event, uint64_t began)
{
    if (!queue_wants(event->type))
        return 0;
    lock_take(&lock);
    if (event->type == EVENT_ALLOC || event->type == EVENT_SEGMENT_ALLOC)
        settle_frees_of(event);
    queue_ticket ticket = append(event, began);
    lock_release(&lock);
    return ticket;
}

bool queue_close_with(const struct event *last)
{
    if (!queue_is_open() || !thread_lock_within_a_second(&lock))
        return false;
    bool added = append(last, 0);
    queue_close();
    wake_writer();
    lock_release(&lock);
    return added;
}

void queue_set_duration(queue_ticket ticket, uint64_t duration)
{
    if (!queue_is_open())
        return;
    lock_take(&lock);
    uint64_t later_events = waiting.last - ticket;
    if (later_events < waiting.count)
        waiting.events[waiting.count - 1 - later_events].duration = duration;
    lock_release(&lock);
}

void queue_begin_free(struct pending_free *pending)
{
    lock_take(&lock);
    pending->listed = true;
    DL_APPEND(pending_frees, pending);
    lock_release(&lock);
}

void queue_end_free(struct pending_free *pending, bool happened)
{
    lock_take(&lock);
    if (pending->listed)
        unlist(pending, happened);
    lock_release(&lock);
}

bool queue_take(struct batch *batch, uint64_t timeout)
{
    struct timespec deadline = clock_timespec(clock_now() + timeout);
    lock_take(&lock);
    while (!hurried && pthread_cond_timedwait(&writer_wanted, &lock.mutex, &deadline) == 0)
        continue;
    struct batch emptied = {batch->events, 0, batch->capacity, waiting.last};
    *batch = waiting;
    waiting = emptied;
    hurried = false;
    is_long = false;
    bool more = queue_is_open();
    lock_release(&lock);
    return more;
}

queue_ticket queue_hurry(void)
{
    if (!thread_lock_within_a_second(&lock))
        return 0;
    queue_ticket last = waiting.last;
    wake_writer();
    lock_release(&lock);
    return last;
}

bool queue_is_long(void)
{
    return atomic_load_explicit(&is_long, memory_order_relaxed);
}

bool queue_overflowed(void)
{
    return overflowed;
}
