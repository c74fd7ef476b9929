#include "profile/cupti/subscriber.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/compiler.h"
#include "base/lock.h"
#include "profile/cupti/copies.h"
#include "profile/stacks/call.h"

#define RUNTIME_CALL(api, variant) [CUPTI_RUNTIME_TRACE_CBID_##api##_##variant] = #api

static const char *const runtime_calls[] = {
    RUNTIME_CALL(cudaMalloc, v3020),
    RUNTIME_CALL(cudaMallocPitch, v3020),
    RUNTIME_CALL(cudaMalloc3D, v3020),
    RUNTIME_CALL(cudaMallocManaged, v6000),
    RUNTIME_CALL(cudaFree, v3020),
    RUNTIME_CALL(cudaMallocHost, v3020),
    RUNTIME_CALL(cudaHostAlloc, v3020),
    RUNTIME_CALL(cudaFreeHost, v3020),
    RUNTIME_CALL(cudaMallocArray, v3020),
    RUNTIME_CALL(cudaMalloc3DArray, v3020),
    RUNTIME_CALL(cudaMallocMipmappedArray, v5000),
    RUNTIME_CALL(cudaFreeArray, v3020),
    RUNTIME_CALL(cudaFreeMipmappedArray, v5000),
    RUNTIME_CALL(cudaMallocAsync, v11020),
    RUNTIME_CALL(cudaMallocAsync, ptsz_v11020),
    RUNTIME_CALL(cudaMallocFromPoolAsync, v11020),
    RUNTIME_CALL(cudaMallocFromPoolAsync, ptsz_v11020),
    RUNTIME_CALL(cudaFreeAsync, v11020),
    RUNTIME_CALL(cudaFreeAsync, ptsz_v11020),
};

enum {
    RUNTIME_CALL_IDS = sizeof runtime_calls / sizeof *runtime_calls
};

/* Held around our calls into CUPTI, which may call its own exports, and so our stand-ins. */
static struct lock lock = LOCK_INITIALIZER(LOCK_CUPTI);
static THREAD_LOCAL bool inside_cupti;
static CUpti_SubscriberHandle handle;
static CUptiResult failure;
static struct driver_listener listener;
static bool records_copies;

static _Atomic enum event_state state; /* none before the start */
static _Atomic pid_t subscriber_pid;
static atomic_bool has_subscribed;

static void hear(void *unused, CUpti_CallbackDomain domain, CUpti_CallbackId call,
                 const void *details)
{
    const CUpti_CallbackData *data = details;
    if (domain == CUPTI_CB_DOMAIN_DRIVER_API && !copies_hear(call, data))
        listener.hear(call, data);
    else if (domain != CUPTI_CB_DOMAIN_RUNTIME_API || call >= RUNTIME_CALL_IDS)
        return;
    else if (data->callbackSite == CUPTI_API_ENTER)
        call_begin_afresh(runtime_calls[call]);
    else
        call_end();
}

static CUptiResult enable_in_driver(const CUpti_CallbackId *calls)
{
    CUptiResult result = CUPTI_SUCCESS;
    for (; result == CUPTI_SUCCESS && *calls; calls++)
        result = cupti.cuptiEnableCallback(1, handle, CUPTI_CB_DOMAIN_DRIVER_API, *calls);
    return result;
}

static CUptiResult enable_callbacks(void)
{
    CUptiResult result = CUPTI_SUCCESS;
    for (CUpti_CallbackId call = 0; result == CUPTI_SUCCESS && call < RUNTIME_CALL_IDS; call++)
        if (runtime_calls[call])
            result = cupti.cuptiEnableCallback(1, handle, CUPTI_CB_DOMAIN_RUNTIME_API, call);
    if (result == CUPTI_SUCCESS)
        result = enable_in_driver(listener.calls);
    return result == CUPTI_SUCCESS && records_copies ? enable_in_driver(copies_calls) : result;
}

static enum event_state subscribe(void)
{
    failure = cupti.cuptiSubscribe(&handle, hear, NULL);
    if (failure == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
        return STATE_TAKEN;
    if (failure != CUPTI_SUCCESS)
        return STATE_FAILED;
    if ((failure = enable_callbacks()) != CUPTI_SUCCESS ||
        (records_copies && (failure = copies_start()) != CUPTI_SUCCESS)) {
        cupti.cuptiUnsubscribe(handle);
        return STATE_FAILED;
    }
    call_name_calls(true);
    has_subscribed = true;
    return STATE_ON;
}

/* A forked child has neither CUPTI's threads nor whoever held the lock. */
static bool enter(void)
{
    if (inside_cupti || (subscriber_pid && subscriber_pid != getpid()))
        return false;
    lock_take(&lock);
    return inside_cupti = true;
}

static void leave(void)
{
    inside_cupti = false;
    lock_release(&lock);
}

static void unsubscribe(enum event_state next)
{
    call_name_calls(false);
    if (records_copies)
        copies_stop();
    cupti.cuptiUnsubscribe(handle);
    state = next;
}

/* Registered after CUPTI has started, so it runs before CUPTI's own exit handlers. */
static void collect_last_copies(void)
{
    if (state != STATE_ON || !enter())
        return;
    if (state == STATE_ON)
        copies_stop();
    leave();
}

void subscriber_start(int driver_version, struct driver_listener given, bool with_copies)
{
    pid_t none = 0;
    if (!atomic_compare_exchange_strong(&subscriber_pid, &none, getpid()))
        return;
    bool is_spoken_for = cupti_library_is_spoken_for();
    bool loaded = !state && !is_spoken_for && cupti_library_load(driver_version);
    if (!enter())
        return;
    listener = given;
    records_copies = with_copies;
    if (!state && is_spoken_for)
        state = STATE_TAKEN;
    if (!state)
        state = loaded ? subscribe() : STATE_ABSENT;
    leave();
    if (state == STATE_ON && with_copies)
        atexit(collect_last_copies);
    subscriber_announce();
}

void subscriber_announce(void)
{
    static _Atomic enum event_state announced;
    enum event_state now = state;
    if (!queue_is_open() || !subscriber_pid || atomic_exchange(&announced, now) == now)
        return;
    queue_add(&(struct event){.type = EVENT_CUPTI, .state = now}, 0);
    const char *effect = "the log goes on without API names, durations and copies";
    if (now == STATE_ABSENT)
        MESSAGE("no CUPTI was found that suits the driver (set CUDA_HOME, or install NVIDIA's "
                "wheel); %s",
                effect);
    else if (now == STATE_FAILED)
        MESSAGE("CUPTI did not start (error %d); %s", failure, effect);
    else if (now == STATE_TAKEN)
        MESSAGE("another profiler has CUPTI; %s", effect);
    else if (now == STATE_HANDED_OVER)
        MESSAGE("CUPTI was handed over to the program's own profiler; %s", effect);
}

void subscriber_collect(void)
{
    if (state != STATE_ON || !enter())
        return;
    if (state == STATE_ON && !queue_is_open())
        unsubscribe(STATE_OFF);
    else if (state == STATE_ON && records_copies)
        copies_collect();
    leave();
}

bool subscriber_has_subscribed(void)
{
    return has_subscribed && !inside_cupti;
}

/* The states after STATE_ON are all final. */
void subscriber_hand_over(void)
{
    if (state > STATE_ON || !enter())
        return;
    if (state == STATE_ON)
        unsubscribe(STATE_HANDED_OVER);
    else if (!state)
        state = STATE_TAKEN;
    leave();
    subscriber_announce();
}
