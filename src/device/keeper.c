#include "device/keeper.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "device/idle.h"
#include "device/process.h"

enum {
    ROUNDS_PER_IDLE_TIME = 8
};

#define SHORTEST_PAUSE (5 * MILLISECOND)
#define LONGEST_PAUSE SECOND

static atomic_bool at_work;
static atomic_bool dismissed;

static void post_notice(struct device *device)
{
    if (!device->notice)
        device->notice = noticeboard_post(device->ordinal, device->card);
}

static void tend(struct device *device)
{
    device_lock(device);
    post_notice(device);
    struct notice *notice = device->notice;
    if (notice && notice_is_asked(notice)) {
        bool done = idle_release_all(device, notice_patience(notice));
        notice_answer(notice, done);
    }
    idle_release_surplus(device);
    device_unlock(device);
}

static void *keep(void *unused)
{
    uint64_t pause = process_settings()->idle_release / ROUNDS_PER_IDLE_TIME;
    pause = size_min(size_max(pause, SHORTEST_PAUSE), LONGEST_PAUSE);
    pthread_setname_np(pthread_self(), "gpupool");
    for (at_work = true; !dismissed; at_work = true) {
        uint32_t rings = noticeboard_rings();
        FOR_EACH_DEVICE (device)
            tend(device);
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

/* The program's signals are for the program's threads. */
static bool start_thread(void)
{
    sigset_t all;
    sigset_t before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(&thread, NULL, keep, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started && pthread_detach(thread) == 0;
}

static void start(void)
{
    int error = noticeboard_join(noticeboard_folder().path);
    if (error)
        MESSAGE("other processes cannot ask for this one's cache: %s: %s",
                noticeboard_folder().path, strerror(error));
    if (atexit(dismiss) != 0 || !start_thread()) {
        noticeboard_leave();
        MESSAGE("cannot start a thread; the cache will not go back to other processes");
    }
}

void keeper_watch(struct device *device)
{
    /* Not pthread_once: no other thread's allocation should wait for this. */
    static atomic_flag started = ATOMIC_FLAG_INIT;
    if (process_settings()->mode != MODE_POOL)
        return;
    if (!atomic_flag_test_and_set(&started))
        start();
    device_lock(device);
    post_notice(device);
    device_unlock(device);
}
