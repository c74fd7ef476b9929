#include "device/keeper.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/thread.h"
#include "device/idle.h"
#include "device/journal.h"
#include "device/process.h"
#include "pool/cache.h"
#include "profile/subscriber.h"

#define SHORTEST_PAUSE (5 * MILLISECOND)
#define LONGEST_PAUSE SECOND
#define LONGEST_PAUSE_WITH_A_LOG (250 * MILLISECOND)

static atomic_bool at_work;
static atomic_bool dismissed;

static bool keeps_a_cache(void)
{
    return process_settings()->mode == MODE_POOL;
}

static void post_notice(struct device *device)
{
    if (!device->notice)
        device->notice = noticeboard_post(device->ordinal, device->card);
}

static void tend_cache(struct device *device)
{
    post_notice(device);
    struct notice *notice = device->notice;
    if (notice && notice_is_asked(notice)) {
        bool done = idle_release_all(device, notice_patience(notice));
        notice_answer(notice, done);
    }
    idle_release_surplus(device);
}

static void tend(struct device *device)
{
    device_lock(device);
    if (keeps_a_cache())
        tend_cache(device);
    for (struct context *context = device->contexts; context; context = context->next)
        journal_sample_card(context);
    device_unlock(device);
}

static void *keep(void *unused)
{
    uint64_t pause = process_settings()->idle_release / CACHE_ROUNDS_PER_IDLE_TIME;
    uint64_t longest = process_logs() ? LONGEST_PAUSE_WITH_A_LOG : LONGEST_PAUSE;
    pause = size_min(size_max(pause, SHORTEST_PAUSE), longest);
    pthread_setname_np(pthread_self(), "gpupool");
    for (at_work = true; !dismissed; at_work = true) {
        uint32_t rings = noticeboard_rings();
        FOR_EACH_DEVICE (device)
            tend(device);
        subscriber_collect();
        at_work = false;
        noticeboard_await_ring(rings, pause);
    }
    at_work = false;
    return NULL;
}

/* Registered after CUDA has started, so it runs before CUDA's own exit handlers. */
static void dismiss(void)
{
    if (!process_was_active())
        return;
    dismissed = true;
    noticeboard_leave();
    uint64_t deadline = clock_now() + NOTICEBOARD_LONGEST_WAIT;
    while (at_work && clock_now() < deadline)
        clock_sleep(100 * MICROSECOND);
}

void keeper_start(void)
{
    /* Not pthread_once: no other thread's allocation should wait for this. */
    static atomic_flag started = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&started))
        return;
    int error = keeps_a_cache() ? noticeboard_join(noticeboard_folder().path) : 0;
    if (error)
        MESSAGE("other processes cannot ask for this one's cache: %s: %s",
                noticeboard_folder().path, strerror(error));
    if (atexit(dismiss) != 0 || !thread_start(keep)) {
        noticeboard_leave();
        MESSAGE("cannot start a thread; the cache will not go back to other processes");
    }
}

void keeper_watch(struct device *device)
{
    if (!keeps_a_cache())
        return;
    keeper_start();
    device_lock(device);
    post_notice(device);
    device_unlock(device);
}
