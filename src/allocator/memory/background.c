#include "allocator/memory/background.h"

#include <stdlib.h>
#include <string.h>

#include "allocator/device/events.h"
#include "allocator/device/process.h"
#include "allocator/memory/cut.h"
#include "allocator/memory/flush.h"
#include "allocator/memory/idle.h"
#include "allocator/memory/mapping.h"
#include "allocator/memory/spill_episode.h"
#include "allocator/paging/paging.h"
#include "allocator/status/sample.h"
#include "allocator/status/status_file.h"
#include "allocator/status/summary_log.h"
#include "allocator/unpooled/stream_pools.h"
#include "base/clock.h"
#include "base/thread.h"
#include "pool/cache.h"
#include "profile/cupti/subscriber.h"
#include "profile/stacks/python_runtime.h"

#define SHORTEST_PAUSE (5 * MILLISECOND)
#define LONGEST_PAUSE STATUS_INTERVAL
#define LONGEST_PAUSE_WITH_A_LOG (250 * MILLISECOND)
#define IDLE_BEFORE_SHARING (3 * SECOND)

static atomic_bool at_work;
static atomic_bool dismissed;
static void (*_Atomic added_task)(struct device *device);

static bool keeps_a_cache(void)
{
    return process_settings()->mode == MODE_POOL;
}

/* NULL where this process shares nothing. */
static struct shared_cache *publish_cache(struct device *device)
{
    struct shared_cache *shared = neighbours_publish(device->ordinal, device->card);
    if (shared)
        device->shared = shared;
    return shared;
}

static unsigned frameworks_on_offer(const struct device *device)
{
    bool offers =
        process_settings()->reclaim == RECLAIM_SHARED && idle_has_lasted(IDLE_BEFORE_SHARING);
    return offers ? live_caches((uint32_t)device->ordinal) : 0;
}

static void answer(struct device *device, struct shared_cache *shared, unsigned frameworks)
{
    bool flushed = flush_frameworks(device, frameworks, 0);
    uint64_t timeout = shared_cache_drain_timeout(shared);
    bool is_done = idle_release_all(device, &device->ledger.card, timeout);
    size_t cut = cut_handles(device, SIZE_MAX, is_done ? timeout / 2 : 0);
    device_lock(device);
    device->ledger.history.framework_flushes += flushed;
    device->ledger.history.released_to_neighbours += cut;
    shared_cache_answer(shared, is_done);
    device_unlock(device);
}

static void tend_cache(struct device *device)
{
    unsigned frameworks = frameworks_on_offer(device);
    struct event tensors = {0};
    live_totals((uint32_t)device->ordinal, TOTALS_OF_RUN, &tensors);
    device_lock(device);
    struct shared_cache *shared = publish_cache(device);
    if (shared) {
        struct balance balance = ledger_device_balance(&device->ledger);
        shared->offers_frameworks = frameworks != 0;
        shared->held_mib = (uint32_t)(size_left(balance.held, balance.off_card) / MIB);
        shared->framework_cached_mib =
            (uint32_t)(size_left(tensors.reserved, tensors.allocated) / MIB);
    }
    device_unlock(device);
    if (shared && shared_cache_is_asked(shared))
        answer(device, shared, frameworks);
    idle_release_surplus(device);
    cut_handles(device, 0, 0); /* for handles that were left on the host */
}

static void measure_card(struct device *device)
{
    size_t used = context_used_on_device(device);
    struct stream_pools_use in_pools =
        used ? stream_pools_uncounted(device) : (struct stream_pools_use){0};
    device_lock(device);
    device->ledger.measured = (struct measurement){used, in_pools.live, in_pools.retained};
    device_unlock(device);
}

static void tend(struct device *device, bool measures)
{
    struct event tensors;
    if (added_task)
        added_task(device);
    if (keeps_a_cache())
        tend_cache(device);
    if (measures)
        measure_card(device);
    if (pages_are_used(device))
        paging_tend(device);
    if (device->ledger.card.policy.spill > 0)
        episode_tend(device);
    device_lock(device);
    for (struct context *context = device->contexts; context; context = context->next)
        events_sample_card_relock(context);
    if (queue_wants(EVENT_ALLOC) &&
        live_totals((uint32_t)device->ordinal, TOTALS_OF_INTERVAL_IF_CHANGED, &tensors))
        sample_to_log(tensors);
    device_unlock(device);
}

static void *run(void *unused)
{
    uint64_t pause = process_settings()->idle_release / CACHE_ROUNDS_PER_IDLE_TIME;
    uint64_t longest = process_logs() ? LONGEST_PAUSE_WITH_A_LOG : LONGEST_PAUSE;
    pause = size_min(size_max(pause, SHORTEST_PAUSE), longest);
    uint64_t status_due_at = clock_now() + pause / 2;
    pthread_setname_np(pthread_self(), "gpupool");
    for (at_work = true; !dismissed; at_work = true) {
        neighbours_rejoin_if_removed(shared_folder().path);
        uint32_t wakeups = neighbours_wakeups();
        bool is_due = clock_now() >= status_due_at;
        if (is_due)
            mapping_look_for_network_cards();
        FOR_EACH_DEVICE (device)
            tend(device, is_due);
        if (is_due) {
            status_due_at = clock_now() + STATUS_INTERVAL - pause / 2;
            status_file_write(0);
        }
        summary_log_sample_if_due();
        subscriber_collect();
        at_work = false;
        neighbours_await_wakeup(wakeups, pause);
    }
    at_work = false;
    return NULL;
}

/* Registered after CUDA has started, so it runs before CUDA's own exit handlers. */
static void dismiss(void)
{
    if (!process_exits_active())
        return;
    dismissed = true;
    uint64_t deadline = clock_now() + NEIGHBOURS_LONGEST_WAIT;
    while (at_work && clock_now() < deadline)
        clock_sleep(100 * MICROSECOND);
    status_file_remove();
    neighbours_leave();
}

void background_start(void)
{
    /* Not pthread_once: no other thread's allocation should wait for this. */
    static atomic_flag started = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&started))
        return;
    if (process_settings()->reclaim == RECLAIM_SHARED)
        python_runtime_guard_exit();
    int error = neighbours_join(shared_folder().path);
    if (!error)
        status_file_start();
    else if (keeps_a_cache())
        MESSAGE("other processes cannot ask for this one's cache: %s: %s", shared_folder().path,
                strerror(error));
    if (atexit(dismiss) != 0 || !thread_start(run, NULL)) {
        status_file_remove();
        neighbours_leave();
        MESSAGE("cannot start a thread; the cache will not go back to other processes");
    }
}

void background_add_task(void (*task)(struct device *device))
{
    added_task = task;
}

void background_watch(struct device *device)
{
    if (!keeps_a_cache())
        return;
    device_lock(device);
    if (!device->shared->published)
        publish_cache(device);
    device_unlock(device);
}
