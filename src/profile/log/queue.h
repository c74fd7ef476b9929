/*
 * Events on their way to the writer, in the order of their times. Adding one never waits, so it may
 * be done under a device's lock, which is what keeps the log in the pool's own order.
 */
#pragma once

#include <stdatomic.h>

#include "profile/log/event.h"

extern atomic_bool queue_accepts;

/* Whether events are being logged. */
static inline bool queue_is_open(void)
{
    return atomic_load_explicit(&queue_accepts, memory_order_relaxed);
}

/* The same, for one type. A summary has none for single calls, and only a summary has samples. */
bool queue_wants(enum event_type type);

/* Events' times count from here. */
void queue_open(bool is_summary);
uint64_t queue_time_of(uint64_t clock_time);

/* Takes no lock, so that a forked child may call it. */
void queue_close(void);

/* Adds a last event and closes. False where it was closed already. For use at exit. */
bool queue_close_with(const struct event *last);

/* Names an event in the queue. They count up from 1, and 0 is none. */
typedef uint64_t queue_ticket;

/* Dates the event, unless it has a time. Gives it the time since `began`, unless that is 0. */
queue_ticket queue_add(const struct event *event, uint64_t began);

/* Does nothing where the writer has taken the event. */
void queue_set_duration(queue_ticket ticket, uint64_t duration);

/*
 * A free that the driver is working on. It may yet fail; but once it has not, another thread can
 * get the same address before the call returns. That thread's event then brings this one in first.
 */
struct pending_free {
    struct event event;
    uint64_t began;
    queue_ticket ticket;
    bool listed;
    struct pending_free *prev;
    struct pending_free *next;
};

/* It must stay in place between these two. */
void queue_begin_free(struct pending_free *pending);
void queue_end_free(struct pending_free *pending, bool happened);

/* For the writer, and those who wait for it. */

struct batch {
    struct event *events;
    size_t count;
    size_t capacity;
    queue_ticket last;
};

/* Waits a while for events, and swaps them for the batch that it is given. False for the last. */
bool queue_take(struct batch *batch, uint64_t timeout);

/* Wakes the writer, and gives the newest event. */
queue_ticket queue_hurry(void);

/* Whether the program should let the writer catch up. */
bool queue_is_long(void);

/* Whether it closed itself, for want of room. */
bool queue_overflowed(void);
