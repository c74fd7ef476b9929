#include "allocator/device/capture.h"

#include <stdlib.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/lock.h"
#include "driver/driver.h"
#include "profile/live/live.h"

/*
 * A capture can spread to another context through an event. A wait there is harmless once it is
 * inside the driver, so it gets this long to arrive. Waiting for its end would stall a call that
 * the bare driver lets through, and could deadlock a collective.
 */
#define OTHER_CONTEXT_GRACE (20 * MILLISECOND)

#define LONGEST_WAIT_FOR_ALL (5 * SECOND)

struct capture {
    CUstream stream;
    pthread_t thread;
    const struct context *context;
    enum framework begun_by;
    struct capture *next;
};

/* Counted for the whole process, as the driver's global mode is. Too high is slow, but safe. */
static atomic_int open_count;

static atomic_int open_by[FRAMEWORKS];

static atomic_int forbidding_all;

static struct lock list_lock = LOCK_INITIALIZER(LOCK_CAPTURES);
static struct capture *listed;

/* Stands for a capture that we had no host memory to list, which then counts as open for good. */
static struct capture unlisted;

bool capture_any_open(void)
{
    return open_count > 0;
}

bool capture_any_open_outside(enum framework framework)
{
    return UNLIKELY(open_count > 0) && open_count > open_by[framework];
}

/* A capture is counted before it looks at `synchronizing`, so at least one sees the other. */
bool capture_forbid(struct context *context)
{
    ASSERT_LOCKED(&context->device->lock);
    if (capture_any_open())
        return false;
    context->synchronizing++;
    return true;
}

void capture_allow(struct context *context)
{
    ASSERT_LOCKED(&context->device->lock);
    context->synchronizing--;
}

bool capture_forbid_all(void)
{
    forbidding_all++;
    if (!capture_any_open())
        return true;
    capture_allow_all();
    return false;
}

void capture_allow_all(void)
{
    forbidding_all--;
}

/* Uncounted meanwhile, or whoever has forbidden it would take it for open, and stop half way. */
static void count_once_allowed(void)
{
    uint64_t deadline = clock_now() + LONGEST_WAIT_FOR_ALL;
    for (open_count++; forbidding_all > 0 && clock_now() < deadline; open_count++) {
        open_count--;
        while (forbidding_all > 0 && clock_now() < deadline)
            clock_sleep(100 * MICROSECOND);
    }
}

/* The bare driver, too, holds a capture back while a free waits in the same context. */
static void await_synchronizing_threads(const struct context *capturing)
{
    uint64_t grace_end = clock_now() + OTHER_CONTEXT_GRACE;
    FOR_EACH_DEVICE (device) {
        struct context *context;
        device_lock(device);
        LL_FOREACH (device->contexts, context)
            while (context->synchronizing > 0 && (context == capturing || clock_now() < grace_end))
                device_pause_relock(device);
        device_unlock(device);
    }
}

static void list(struct capture *capture)
{
    lock_take(&list_lock);
    LL_PREPEND(listed, capture);
    lock_release(&list_lock);
}

static void close_capture(struct capture *capture)
{
    open_by[capture->begun_by]--;
    if (capture != &unlisted)
        free(capture);
    open_count--;
}

struct capture *capture_beginning(CUstream stream, const struct context *of_stream,
                                  enum framework begun_by)
{
    count_once_allowed();
    for (enum framework each = FRAMEWORK_NONE + 1; each < FRAMEWORKS; each++)
        if (!framework_table[each].has_pools_for_graphs)
            live_note_capture(each);
    await_synchronizing_threads(of_stream);

    struct capture *capture = malloc(sizeof *capture);
    if (!capture) {
        MESSAGE_ONCE("out of host memory; frees will be slower from here on");
        return &unlisted;
    }
    *capture = (struct capture){
        .stream = stream, .thread = pthread_self(), .context = of_stream, .begun_by = begun_by};
    open_by[begun_by]++;
    return capture;
}

CUresult capture_begun(struct capture *capture, CUresult result)
{
    if (capture && result != CUDA_SUCCESS)
        close_capture(capture);
    else if (capture && capture != &unlisted)
        list(capture);
    return result;
}

/* CU_STREAM_PER_THREAD names another stream in each thread and context. */
static bool began_on(const struct capture *capture, CUstream stream, const struct context *current)
{
    if (capture->stream != stream)
        return false;
    return stream != CU_STREAM_PER_THREAD ||
           (pthread_equal(capture->thread, pthread_self()) && capture->context == current);
}

/* Unlisted before the call, because afterwards the handle may already name another capture. */
struct capture *capture_ending(CUstream stream, const struct context *current)
{
    struct capture *capture;
    lock_take(&list_lock);
    LL_FOREACH (listed, capture) {
        if (began_on(capture, stream, current)) {
            LL_DELETE(listed, capture);
            break;
        }
    }
    lock_release(&list_lock);
    return capture;
}

static CUstreamCaptureStatus ask_status(CUstream stream, CUstreamCaptureStatus if_unknown)
{
    DRIVER(cuStreamIsCapturing, stream, &if_unknown);
    return if_unknown;
}

CUstreamCaptureStatus capture_status(CUstream stream)
{
    const CUstreamCaptureStatus none = CU_STREAM_CAPTURE_STATUS_NONE;
    return capture_any_open() ? ask_status(stream, none) : none;
}

bool capture_may_be_on(CUstream stream)
{
    return capture_any_open() &&
           ask_status(stream, CU_STREAM_CAPTURE_STATUS_ACTIVE) != CU_STREAM_CAPTURE_STATUS_NONE;
}

/* Most errors of cuStreamEndCapture end the capture all the same. */
CUresult capture_ended(struct capture *capture, CUresult result)
{
    if (capture && (result == CUDA_SUCCESS || !capture_may_be_on(capture->stream)))
        close_capture(capture);
    else if (capture)
        list(capture);
    return result;
}

void capture_forget(const struct context *context)
{
    lock_take(&list_lock);
    for (struct capture **link = &listed; *link;) {
        struct capture *capture = *link;
        if (capture->context == context) {
            *link = capture->next;
            close_capture(capture);
        } else {
            link = &capture->next;
        }
    }
    lock_release(&list_lock);
}
