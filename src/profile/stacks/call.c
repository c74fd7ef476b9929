#include "profile/stacks/call.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"
#include "profile/live/live.h"
#include "profile/live/recovery.h"
#include "profile/stacks/native.h"
#include "profile/stacks/python_site.h"
#include "profile/stacks/stack.h"
#include "profile/verdict/framework.h"

static atomic_bool naming;
static atomic_bool finding_lines;

static THREAD_LOCAL struct thread_call {
    const char *api;
    uint64_t began;
    bool timed; /* one of its events has the duration */
    queue_ticket ticket;
} current;

static THREAD_LOCAL uint32_t stack;
static THREAD_LOCAL struct call_site site;
static THREAD_LOCAL uint64_t allocations;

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

void call_find_lines(bool wanted)
{
    finding_lines = wanted;
}

static const struct call_site *note_site(const char *library, enum framework framework,
                                         bool is_pytorchs)
{
    site = (struct call_site){library, framework, allocations, .is_pytorchs = is_pytorchs};
    if (finding_lines)
        python_site_find(&site);
    return &site;
}

const struct call_site *call_note_stack(void)
{
    static const struct module unknown;
    const struct module *caller = NULL;
    if (queue_wants(EVENT_STACK))
        stack = stack_current(&caller);
    else if (watch_has(WATCH_LIVE))
        native_frames(false, &(uint32_t){0}, &caller);
    caller = caller ? caller : &unknown;
    return watch_has(WATCH_LIVE)
               ? note_site(caller->label, caller->framework, caller->is_tensor_allocator)
               : &site;
}

const struct call_site *call_noted_site(void)
{
    return &site;
}

SLOW_PATH const struct call_site *call_note_tensor_site(void)
{
    return note_site(framework_name(FRAMEWORK_PYTORCH), FRAMEWORK_PYTORCH, true);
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

static void count(const struct event *event)
{
    if (event->type == EVENT_ALLOC && watch_has(WATCH_RECOVERY))
        recovery_note(event->device, event->kind, event->size);
    if (event->type == EVENT_ALLOC && watch_has(WATCH_LIVE)) {
        live_add_block(event, &site);
        allocations++;
    }
    if (event->type == EVENT_FREE && watch_has(WATCH_LIVE))
        live_remove_block(event);
}

void call_log_teardown(struct event event)
{
    event.source = SOURCE_TEARDOWN;
    count(&event);
    queue_add(&event, 0);
}

void call_log(struct event event)
{
    count(&event);
    if (!queue_is_open())
        return;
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
    if (happened)
        count(&pending->event);
    queue_end_free(pending, happened);
    if (pending->began)
        current.ticket = pending->ticket;
}
