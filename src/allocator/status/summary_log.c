#include "allocator/status/summary_log.h"

#include <string.h>

#include "allocator/status/last_failure.h"
#include "base/thread.h"
#include "profile/log/queue.h"
#include "profile/log/schedule.h"

enum {
    MOST_FAILURES = 100,
    MOST_SITES = 20,
    LONGEST_LINE_BUT_NAMES = 320
};

static struct lock lock = LOCK_INITIALIZER(LOCK_STATUS);
static struct sample sample;
static uint64_t due_at;
static uint64_t bytes_in_sample;
static uint64_t logged_peaks[SETTINGS_MAX_DEVICES];

static bool is_wanted(void)
{
    return queue_wants(EVENT_LEVELS);
}

bool summary_log_takes_failure(void)
{
    static _Atomic uint64_t failures;
    return failures++ < MOST_FAILURES;
}

/* JSON makes a printable name at most twice as long. */
static void to_log(struct event event)
{
    bool is_named = event.type == EVENT_HOLDER || event.type == EVENT_SITE;
    bytes_in_sample += is_named ? LONGEST_LINE_BUT_NAMES / 2 : LONGEST_LINE_BUT_NAMES;
    bytes_in_sample += is_named && event.name ? 2 * strlen(event.name) : 0;
    bytes_in_sample += is_named && event.library ? 2 * strlen(event.library) : 0;
    sample_to_log(event);
}

static void take_sample(void)
{
    bytes_in_sample = 0;
    FOR_EACH_DEVICE (device) {
        uint32_t ordinal = (uint32_t)device->ordinal;
        sample_rank(&sample, ordinal, MOST_SITES);
        /* So that the rows of another thread's failure do not come between these. */
        if (!spin_lock_take_within_a_second(&device->lock))
            continue;
        last_failure_put(to_log, device, FAILURE_WHOLE_IF_UNLOGGED);
        if (sample.peaks.in_use != logged_peaks[ordinal])
            sample_put_peak(to_log, &sample);
        logged_peaks[ordinal] = sample.peaks.in_use;
        sample_put_present(to_log, &sample, true);
        sample_put_totals(to_log, device, true);
        spin_lock_release(&device->lock);
    }
    due_at = schedule_next_sample(queue_time_of(clock_now()), bytes_in_sample);
}

void summary_log_sample_if_due(void)
{
    if (!is_wanted())
        return;
    lock_take(&lock);
    if (queue_time_of(clock_now()) >= due_at)
        take_sample();
    lock_release(&lock);
}

void summary_log_finish(void)
{
    if (!is_wanted() || !thread_lock_within_a_second(&lock))
        return;
    /* For the growth of the lines, which is as it is now. */
    memset(logged_peaks, 0, sizeof logged_peaks);
    take_sample();
    lock_release(&lock);
}
