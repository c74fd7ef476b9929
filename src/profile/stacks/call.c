#include "profile/stacks/call.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"
#include "profile/stacks/stack.h"

static atomic_bool naming;

static THREAD_LOCAL struct thread_call {
    const char *api;
    uint64_t began;
    bool timed; /* one of its events has the duration */
    queue_ticket ticket;
} current;

static THREAD_LOCAL uint32_t stack;

void call_name_calls(bool wanted)
{
    naming = wanted;
}

void call_begin_afresh(const char *api)
{
    current = (struct thread_call){api, .began = clock_now()};
}

SLOW_PATH bool call_enter_hook(const char *api, bool allocates)
{
    if (allocates)
        call_note_stack();
    writer_keep_up();
    if (!naming || current.api)
        return false;
    call_begin_afresh(api);
    return true;
}

SLOW_PATH void call_end(void)
{
    if (current.ticket)
        queue_set_duration(current.ticket, clock_now() - current.began);
    current = (struct thread_call){0};
}

void call_note_stack(void)
{
    stack = stack_current();
}

uint32_t call_thread(void)
{
    static THREAD_LOCAL uint32_t id;
    if (!id)
        id = (uint32_t)syscall(SYS_gettid);
    return id;
}

/* Gives the call's start where the event is to be timed. */
static uint64_t describe(struct event *event)
{
    event->thread = call_thread();
    event->stack = event->type == EVENT_FREE ? 0 : stack;
    if (!current.api || !naming)
        return 0;
    event->api = current.api;
    uint64_t began = current.timed ? 0 : current.began;
    current.timed = true;
    return began;
}

void call_log(struct event event)
{
    uint64_t began = describe(&event);
    queue_ticket ticket = queue_add(&event, began);
    if (began)
        current.ticket = ticket;
}

void call_begin_free(struct pending_free *pending, struct event event)
{
    *pending = (struct pending_free){.event = event};
    pending->began = describe(&pending->event);
    queue_begin_free(pending);
}

SLOW_PATH void call_end_free(struct pending_free *pending, bool happened)
{
    queue_end_free(pending, happened);
    if (pending->began)
        current.ticket = pending->ticket;
}
